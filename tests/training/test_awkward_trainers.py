"""Drills on trainers that are unlike the demo."""

import sys

import pytest
from chaoslib.exceptions import ActivityFailed

import chaosmltrain
from chaosmltrain.checkpoint.probes import latest_checkpoint
from chaosmltrain.local.actions import preempt_training, start_training
from chaosmltrain.training.probes import loss_continuity, recovery, wait_for_step

DEMO = "chaosmltrain-demo --save-every 20 --step-seconds 0.01"

# The first launch logs to step 40 and waits. Each later one logs its range, then exits with its code.
SCRIPTED = """
import os, random, sys, time
launch = len(os.listdir("launches"))
open(f"launches/{launch}", "w").close()
first, last, code = eval(sys.argv[1])[launch - 1] if launch else (1, 40, None)
for step in range(first, last + 1):
    print(f"step {step} | loss = {1 + random.Random(step).random() / 10:.5f}")
    time.sleep(0.005)
time.sleep(600) if code is None else sys.exit(code)
"""


@pytest.fixture(autouse=True)
def drill(tmp_path):
    (tmp_path / "launches").mkdir()
    with chaosmltrain.run():
        yield


def preempt_scripted(*launches):
    start_training([sys.executable, "-c", SCRIPTED, repr(launches)])
    wait_for_step(step=40)
    preempt_training()


def test_a_crash_loop_that_makes_progress_fails():
    preempt_scripted((31, 60, 1), (51, 80, 1), (71, 100, None))
    verdict = loss_continuity()
    assert (verdict["cause"], verdict["reason"].endswith("crash loop.")) == ("not_restarted", True)


def test_one_more_crash_passes_once_the_next_attempt_has_outlasted_it():
    preempt_scripted((31, 60, 1), (51, 10**6, None))
    verdict = loss_continuity()
    assert (verdict["status"], len(verdict["restarts"])) == ("pass", 2)


def test_a_job_that_was_all_but_finished_proves_nothing():
    preempt_scripted((21, 40, 0))
    verdict = loss_continuity()
    assert (verdict["status"], verdict["reason"].endswith("preempt it earlier.")) == ("inconclusive", True)


@pytest.mark.slow
def test_a_job_that_lost_no_step_still_has_its_pace_measured():
    start_training(DEMO)
    wait_for_step(steps=1)  # A pace takes two arrivals after the first look.
    assert wait_for_step(steps=1, points=30)["last_step"] >= 30
    preempt_training("1m")
    cost = recovery()
    assert cost["lost_steps"] == 0
    assert cost["throughput_ratio"] > 0


def test_a_command_that_dies_at_once_is_quoted_without_waiting():
    start_training("if [ $RANK = 1 ]; then echo no such module; exit 1; fi; sleep 600", 2, max_restarts=0)
    with pytest.raises(ActivityFailed, match=r"none will come: worker 1 exited .* 'no such module'"):
        latest_checkpoint("checkpoints", timeout="1h")


def test_a_shell_that_swallows_the_warning_is_named():
    start_training(f"{DEMO} | cat")
    wait_for_step(step=2)
    fault = preempt_training("1m")
    assert (fault["killed"], "the shell in front" in fault["reason"]) == (True, True)


def test_an_earlier_runs_divergence_is_not_held_against_a_new_trainer(tmp_path):
    (tmp_path / "log").write_text("step 1 | loss = 2.0\nstep 2 | loss = nan\nstep 3 | loss = nan\n")
    start_training(DEMO, output="log")
    assert loss_continuity()["status"] == "pass"
