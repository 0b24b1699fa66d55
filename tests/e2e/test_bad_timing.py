"""The shipped local drills for a preemption in mid-save, a damaged checkpoint and repeated preemptions."""

import signal

import pytest

from tests.support.checkpoints import safetensors_file, write
from tests.support.experiments import activity, check, experiment, load, shipped

pytestmark = [pytest.mark.e2e, pytest.mark.slow]

MID_SAVE = shipped("local/mid-save.json")
DAMAGED = shipped("local/damaged-checkpoint.json")
REPEATED = shipped("local/repeated-preemption.json")


def verdict(run):
    return run.code, run.summary["status"], run.summary["cause"]


def test_an_atomic_save_survives(chaos):
    run = chaos.run(MID_SAVE)
    assert verdict(run) == (0, "pass", None), run
    struck = run.output("preempt-during-a-save")
    assert struck["in_save"] is True and struck["save"].endswith(".tmp")
    saving = run.output("loss-continues")["parts"]["saving"]
    assert saving["status"] == "kept" and f"tore {struck['save']}, and the job resumed" in saving["evidence"]


@pytest.mark.parametrize(
    ("if_damaged", "progress"), [("crash", "not_restarted"), ("start-over", "restarted_from_scratch")]
)
def test_a_save_in_place_fails_and_the_torn_checkpoint_is_named(chaos, if_damaged, progress):
    run = chaos.run(MID_SAVE, save_mode="in-place", if_damaged=if_damaged, save_seconds=0, timeout="10m")
    assert verdict(run) == (1, "fail", "unsafe_save"), run
    parts = run.output("loss-continues")["parts"]
    assert (parts["saving"]["cause"], parts["progress"]["cause"]) == ("unsafe_save", progress)
    torn = run.output("preempt-during-a-save")["save"]
    assert f"A resume picks {torn}, which the fault tore" in run.summary["reason"]


def test_overwriting_the_only_checkpoint_fails_with_no_strike(chaos):
    write(chaos.folder / "out", {"last.safetensors": safetensors_file()})
    save = "cp out/last.safetensors whole; while sleep 0.2; do cat whole > out/last.safetensors; done"
    start = check("local.actions.start_training", command=f"echo step 1 loss 2.5; {save}")
    strike = activity("local.actions.preempt_training", checkpoint="out", during_save=True)
    run = chaos.run(experiment([start, check("training.probes.loss_continuity", timeout="10m")], [strike]))
    assert verdict(run) == (1, "fail", "unsafe_save"), run
    review = chaos("mltrain", "review", run.journal_path)
    assert review.code == 1 and "overwrites last.safetensors" in review.console, review


def test_recover_sets_the_torn_checkpoint_aside(chaos):
    drill = load("local/mid-save.json")
    drill["method"][0]["pauses"] = {"after": 600}
    run = chaos.start(drill, save_mode="in-place").await_console("was being written")
    run.send(signal.SIGKILL).wait()
    recovered = chaos("mltrain", "recover")
    (moved,) = chaos.folder.rglob("torn-1/*")
    assert recovered.code == 0 and str(moved.parent) in recovered.console, recovered
    assert not list(chaos.folder.rglob(f"checkpoints/{moved.name}"))


def test_a_drill_that_missed_the_save_is_not_green(chaos):
    run = chaos.run(MID_SAVE, save_mode="in-place", grace_period="1m")
    assert verdict(run) == (1, "inconclusive", None), run
    assert "The fault missed the save" in run.summary["reason"]


def test_a_trainer_that_falls_back_passes(chaos):
    run = chaos.run(DAMAGED, damage="corrupt")
    assert verdict(run) == (0, "pass", None), run
    (restart,) = run.output("loss-continues")["restarts"]
    assert restart["first_step_after"] == run.output("damage-the-checkpoint")["fallback_step"] + 1
    assert not list(chaos.folder.rglob("*.original"))


@pytest.mark.parametrize(
    ("if_damaged", "cause"), [("crash", "not_restarted"), ("start-over", "restarted_from_scratch")]
)
def test_a_trainer_that_does_not_fall_back_fails(chaos, if_damaged, cause):
    run = chaos.run(DAMAGED, if_damaged=if_damaged)
    assert verdict(run) == (1, "fail", cause), run
    damaged = run.output("damage-the-checkpoint")["name"]
    assert f"A resume picks {damaged}, which was damaged" in run.summary["reason"]


def test_a_save_on_sigterm_leaves_the_fall_back_untested(chaos):
    run = chaos.run(DAMAGED, if_damaged="crash", grace_period="1m")
    assert verdict(run) == (1, "inconclusive", None), run
    assert "cannot test the fall-back" in run.summary["reason"]


def test_a_damage_after_the_last_restart_is_not_green(chaos):
    drill = load("local/preemption.json")
    drill["method"] += [
        activity("training.probes.recovery"),
        activity("checkpoint.actions.damage_checkpoint", path="run://checkpoints", allow_damage=True),
    ]
    run = chaos.run(drill)
    assert verdict(run) == (1, "inconclusive", None), run
    assert "damage_checkpoint" in run.summary["reason"]


def test_each_of_three_restarts_is_judged(chaos):
    run = chaos.run(REPEATED)
    assert verdict(run) == (0, "pass", None), run
    resumed = [restart["first_step_after"] for restart in run.output("loss-continues")["restarts"]]
    assert len(set(resumed)) == 3


def test_a_bug_that_shows_only_at_the_second_restart(chaos):
    run = chaos.run(REPEATED, bug="second_restart")
    assert verdict(run) == (1, "fail", "data_replayed"), run
    assert run.output("loss-continues-1")["status"] == "pass"
    assert run.summary["reason"].startswith("Restart 2 ")


def test_a_restart_budget_that_runs_out(chaos):
    run = chaos.run(REPEATED, max_restarts=2)
    assert verdict(run) == (1, "fail", "not_restarted"), run
    assert "restart budget ran out: `max_restarts` is 2, after 3 preemptions" in run.summary["reason"]
