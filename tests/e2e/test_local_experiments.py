import pytest

from chaosmltrain.demo.trainer import BUGS
from tests.support.experiments import shipped
from tests.support.processes import started

pytestmark = pytest.mark.e2e

QUICK = ("weights_not_restored", "not_restarted")


@pytest.mark.slow
def test_a_healthy_resume_passes_twice_in_a_row(chaos):
    for _ in range(2):
        run = chaos.run(shipped("local/preemption.json"), timeout="2m")
        assert (run.code, run.summary["status"]) == (0, "pass"), run
        (restart,) = run.output("loss-continues")["restarts"]
        assert restart["first_step_after"] % 50 == 1
        assert run.output("recovery-is-cheap")["launches"] == 1
        assert not started()


def test_a_warned_trainer_saves_and_loses_nothing(chaos):
    run = chaos.run(shipped("local/preemption-with-warning.json"), timeout="2m")
    assert run.code == 0, run
    assert run.output("checkpoint-is-saved-on-warning")["saved_during_grace"] is True
    assert run.output("no-step-is-lost")["lost_steps"] == 0


def test_no_warning_means_no_checkpoint_in_the_grace_period(chaos):
    run = chaos.run(shipped("local/preemption-with-warning.json"), grace_period=0, preempt_at=55)
    assert (run.code, run.summary["status"]) == (1, "fail"), run
    assert "no checkpoint was saved during the grace period" in run.summary["reason"]


@pytest.mark.slow
def test_the_users_own_command_passes_twice_in_a_row(chaos):
    for _ in range(2):
        run = chaos.run(
            shipped("local/own-trainer.json"),
            command="chaosmltrain-demo --checkpoints 'my run' >> train.log",
            checkpoints="my run",
            log="train.log",
        )
        assert run.code == 0, run
        assert len(run.output("loss-continues")["restarts"]) == 1


@pytest.mark.parametrize(
    "bug",
    [pytest.param(bug, marks=() if bug in QUICK else pytest.mark.slow) for bug in BUGS if bug != "none"],
)
def test_each_bug_is_named(chaos, bug):
    timeout = {"stalled": "10s", "slowed_down": "30s"}.get(bug, "2m")  # These two wait for it to pass.
    run = chaos.run(shipped("local/preemption.json"), bug=bug, timeout=timeout)
    verdict = run.output("loss-continues")
    assert (run.code, verdict["cause"], run.summary["cause"]) == (1, bug, bug), run
    assert verdict["reason"] in run.console
    assert not started()


@pytest.mark.slow
def test_a_trainer_that_exits_0_on_sigterm_fails(chaos):
    run = chaos.run(shipped("local/preemption-with-warning.json"), bug="exited_early")
    assert (run.code, run.summary["cause"]) == (1, "exited_early"), run
