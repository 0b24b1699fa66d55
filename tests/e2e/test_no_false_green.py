"""Without the control, the runner would exit 0 for most of these."""

import os
import sys

import pytest

from tests.support.experiments import activity, budget, check, experiment, shipped
from tests.support.processes import started

pytestmark = pytest.mark.e2e

START = check("local.actions.start_training", command="chaosmltrain-demo --save-every 20")
CONTINUES = check("training.probes.loss_continuity", timeout=90)
TRAIN = activity("training.probes.wait_for_step", step=45)
PREEMPT = activity("local.actions.preempt_training")

COMES_BACK_AND_HANGS = """
import os, time
again = os.path.exists("started")
open("started", "w").close()
for step in range(21, 24) if again else range(1, 10**6):
    print(f"step {step} | loss = {1 + step % 3 / 100}")
    time.sleep(0.02)
time.sleep(600)
"""


def assert_ends(run, status, reason):
    assert (run.code, run.summary["status"]) == (1, status), run
    assert reason in run.summary["reason"]
    assert run.summary["reason"] in run.console
    assert not started()


def test_a_fault_that_matches_nothing(chaos):
    run = chaos.run(experiment([START, CONTINUES], [activity("local.actions.preempt_training", worker=7)]))
    assert_ends(run, "inconclusive", "no process with RANK=7")
    assert run.output("loss_continuity")["status"] == "inconclusive"


def test_a_failed_fault_is_not_green_even_without_the_control(chaos):
    fault = activity("local.actions.preempt_training", grace_period="soon")
    run = chaos.run(experiment([START, CONTINUES], [fault], control=False))
    assert run.code == 1, run
    assert "`grace_period` must be a duration" in run.output("loss_continuity")["reason"]
    assert not started()


def test_a_failed_baseline(chaos, tmp_path):
    (tmp_path / "empty").mkdir()
    run = chaos.run(
        experiment([START, check("checkpoint.probes.latest_checkpoint", path="empty")], [PREEMPT])
    )
    assert_ends(run, "inconclusive", "The baseline did not hold")
    assert run.summary["faults"] == []


def test_a_method_with_no_fault(chaos):
    assert_ends(chaos.run(experiment([START, CONTINUES], [TRAIN])), "inconclusive", "No fault was recorded")


def test_a_fault_with_no_check_after_it(chaos):
    run = chaos.run(experiment([], [START, TRAIN, PREEMPT]))
    assert_ends(run, "inconclusive", "No check ran after the last fault")


def test_a_marked_fault_that_nothing_confirms(chaos):
    mark = activity("faults.actions.mark_fault", ends_processes=False)
    assert_ends(chaos.run(experiment([START, CONTINUES], [TRAIN, mark])), "inconclusive", "Nothing shows")


@pytest.mark.slow
def test_a_trainer_that_comes_back_and_hangs(chaos):
    start = check("local.actions.start_training", command=[sys.executable, "-c", COMES_BACK_AND_HANGS])
    run = chaos.run(
        experiment([start, check("training.probes.loss_continuity", timeout=10)], [TRAIN, PREEMPT])
    )
    assert (run.code, run.summary["cause"]) == (1, "stalled"), run


def test_a_missed_budget_is_journalled_with_its_reason(chaos):
    cheap = check("training.probes.recovery", budget("recovered_within", max_time_to_first_step="1ms"))
    run = chaos.run(experiment([START, cheap], [TRAIN, PREEMPT]))
    assert_ends(run, "fail", "seconds_to_first_step is")
    assert run.journal["steady_states"]["after"]["probes"][-1]["budget"]["limits"] == {
        "max_time_to_first_step": 0.001
    }


def test_a_failed_undo(chaos, tmp_path):
    (tmp_path / "stubborn.py").write_text(
        "from chaosmltrain.activity.access import Access\n"
        "from chaosmltrain.runs.ledger import Change\n"
        "from chaosmltrain.runs.current import current_run\n"
        "def start_elsewhere():\n"
        "    data = {'token': 'unused', 'host': 'elsewhere'}\n"
        "    current_run().record(Change('local.training', 'started far away', data), Access())\n"
    )
    chaos.env["PYTHONPATH"] = f"{os.environ['PYTHONPATH']}:{tmp_path}"
    provider = {"type": "python", "module": "stubborn", "func": "start_elsewhere"}
    elsewhere = {"type": "action", "name": "elsewhere", "provider": provider}
    run = chaos.run(experiment([START, CONTINUES], [elsewhere, TRAIN, PREEMPT]))
    assert_ends(run, "fail", "Not undone: started far away")
    again = chaos("mltrain", "recover")
    assert again.code == 1
    assert "NOT undone: started far away" in again.console


def test_a_skipped_baseline_does_not_count_against_the_run(chaos):
    drill = experiment([CONTINUES], [START, TRAIN, PREEMPT])
    run = chaos.run(drill, "--hypothesis-strategy", "after-method-only")
    assert run.code == 0, run


@pytest.mark.parametrize("dry", ["activities", "actions", "probes"])
def test_a_dry_run_changes_nothing(chaos, tmp_path, dry):
    run = chaos.run(
        shipped("local/own-trainer.json"), "--dry", dry, command="touch ran", checkpoints=".", timeout=0
    )
    assert_ends(run, "inconclusive", "dry run")
    assert not (tmp_path / "ran").exists()
    assert not (tmp_path / ".chaosmltrain").exists()
