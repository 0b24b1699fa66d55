"""Faults that the training should outlast. The test writes the log, and sets the clock."""

import random
import time
from datetime import UTC, datetime

import pytest

import chaosmltrain
from chaosmltrain.evidence.observations import JobState, Landed, Released
from chaosmltrain.faults.actions import mark_fault
from chaosmltrain.runs.current import current_run
from chaosmltrain.tolerances import recovered_within, throughput_kept
from chaosmltrain.training.probes import loss_continuity, recovery, training_summary
from tests.support.logs import append


class Job:
    def __init__(self, path, monkeypatch, timed=False):
        self.log, self.step, self.now, self.timed = str(path), 0, time.time(), timed
        self.state = JobState("running", "it is running", 0)
        monkeypatch.setattr(time, "time", lambda: self.now)
        self.train(20, 10)

    def train(self, seconds, steps_per_second):
        """One flush a second."""
        for _ in range(seconds):
            self.now += 1
            if steps_per_second:
                self.flush(steps_per_second)

    def flush(self, steps):
        first, self.step = self.step + 1, self.step + steps
        lines = (self.line(n, self.now - (self.step - n) / steps) for n in range(first, self.step + 1))
        append(self.log, "".join(lines))
        training_summary(self.log)

    def line(self, step, moment):
        stamp = f"{datetime.fromtimestamp(moment, UTC).isoformat()} " if self.timed else ""
        return f"{stamp}step {step} | loss = {random.Random(step).gauss(1, 0.02):.6f}\n"

    def strike(self, duration=None):
        mark_fault(ends_processes=False, hit=True)
        self.recorder = current_run().recorder
        self.number = len(self.recorder.faults)
        self.recorder.witnesses[self.number] = lambda: self.state
        self.land(passes_at=duration and self.now + duration)

    def land(self, passes_at=None):
        """The last fault has taken until now to land."""
        fault = self.recorder.faults[-1]
        logs = {key: {**at, "landed": {**at["landed"], "step": self.step}} for key, at in fault.logs.items()}
        self.recorder.note(Landed(self.number, fault.landed_at, logs, {}, {}, passes_at or fault.passes_at))

    def release(self):
        self.recorder.note(Released(self.number, self.now))

    def verdict(self):
        cost = recovery(self.log, timeout=0)
        assert (loss_continuity(self.log, timeout=0)["status"] == "pass") == (cost["status"] == "pass")
        return cost


@pytest.fixture
def job(tmp_path, monkeypatch):
    with chaosmltrain.run():
        yield Job(tmp_path / "log", monkeypatch)


@pytest.mark.parametrize("duration", [None, 30])
def test_late_flushes_are_no_recovery(job, duration):
    job.strike(duration)
    job.train(1, 70)
    job.train(29, 0)
    job.release()
    job.train(1, 70)
    job.train(60, 0)
    assert job.verdict()["cause"] == "stalled"


def test_the_output_of_a_job_that_has_died_is_no_recovery(job):
    job.strike()
    job.state = JobState("waiting", "it awaits its relaunch", 0, replaced=True)
    job.train(10, 10)
    job.train(60, 0)
    assert job.verdict()["cause"] == "not_restarted"


def test_points_logged_while_the_fault_is_held_are_no_recovery(job):
    job.strike(30)
    job.train(30, 10)
    assert "still in effect" in job.verdict()["reason"]
    job.release()
    job.train(15, 0)
    assert "too recently to judge" in job.verdict()["reason"]
    job.train(15, 0)
    assert job.verdict()["cause"] == "stalled"


def test_a_job_that_exits_cleanly_during_the_fault_has_not_outlasted_it(job):
    job.strike(30)
    job.train(1, 70)
    job.state = JobState("succeeded", "it exited with code 0", 0, replaced=True)
    assert job.verdict()["status"] == "inconclusive"


def test_the_time_to_the_first_step_includes_the_stall(job):
    job.strike(30)
    job.train(1, 2)
    job.train(29, 0)
    job.release()
    job.train(10, 10)
    cost = job.verdict()
    assert (cost["status"], cost["seconds_to_first_step"], cost["restart_count"]) == ("pass", 31, 0)
    assert not recovered_within(max_time_to_first_step=30, value=cost)


def test_crashes_while_the_fault_is_held_are_no_crash_loop(job):
    job.strike(30)
    for _ in range(4):
        job.step -= 20
        job.train(2, 10)
    job.release()
    job.step -= 20
    job.train(10, 10)
    assert (job.verdict()["status"], job.verdict()["restart_count"]) == ("pass", 5)


@pytest.mark.parametrize(
    ("paces", "ratio"),
    [((10, 10, 10), 1), ((4, 4, 4), 0.4), ((10, 0, 0), 0.32), ((0, 0, 10), 0.32), ((0, 0, 0), 0)],
)
def test_throughput_is_that_during_the_fault_however_long_the_training_runs_after_it(job, paces, ratio):
    job.strike(30)
    for pace in paces:
        job.train(10, pace)
    job.train(5, 10)
    job.release()
    job.train(100, 10)
    cost = job.verdict()
    assert (cost["steps_per_second_before"], cost["steps_per_second_after"]) == pytest.approx((10, 10))
    assert cost["throughput_ratio"] == pytest.approx(ratio, abs=0.01)
    assert throughput_kept(value=cost) == (ratio == 1)


def test_a_fault_too_short_for_the_log_has_no_throughput(job):
    job.strike(1.5)
    job.train(2, 10)
    job.release()
    job.train(10, 10)
    cost = job.verdict()
    assert (cost["status"], cost["throughput_ratio"], throughput_kept(0, value=cost)) == ("pass", None, False)


@pytest.mark.parametrize(("pace", "goodput"), [(10, 39 / 69), (40, 39 / 69), (5, 29 / 69)])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_faster_pace_hides_no_outage_and_a_slower_one_costs_goodput(job, pace, goodput, restarts):
    job.strike()
    job.train(28 if restarts else 30, 0)
    if restarts:
        job.step -= 2 * pace
        job.train(2, pace)
    job.train(20, pace)
    cost = job.verdict()
    assert (cost["restart_count"], cost["goodput"]) == (restarts, pytest.approx(goodput))


@pytest.mark.parametrize("timed", [False, True])
def test_a_burst_that_is_long_over_hides_no_outage(tmp_path, monkeypatch, timed):
    with chaosmltrain.run():
        job = Job(tmp_path / "log", monkeypatch, timed)
        job.strike()
        job.train(30, 0)
        job.train(20, 40)
        job.train(60, 10)
        cost = job.verdict()
    # With no times in the log, the first two flushes are counted at the pace of the rest.
    assert cost["goodput"] == pytest.approx(99 / 129, abs=0.005 if timed else 0.03)


def test_a_last_step_during_the_grace_period_does_not_lower_the_pace_before(job):
    job.strike()
    job.train(24, 0)
    job.train(1, 1)
    job.land()
    job.step -= 20
    job.train(20, 5)
    cost = job.verdict()
    assert (cost["steps_per_second_before"], cost["throughput_ratio"]) == pytest.approx((10, 0.5))
