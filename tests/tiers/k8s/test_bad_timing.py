"""The shipped mid-save and repeated-preemption drills."""

from tests.support.experiments import shipped

# The kubelet allows up to 2 s between SIGTERM and SIGKILL, however little grace is given.
SLOW_SAVES = ("--save-seconds=6", "--save-every=30")


def drill(chaos, space, name, **variables):
    settings = {"ns": space.ns, "checkpoints": space.checkpoints, "timeout": "2m", "save_timeout": "2m"}
    return chaos.run(shipped(f"kubernetes/{name}.json"), **settings, steps=1, duration=1, **variables)


def test_an_atomic_save_survives(chaos, space):
    space.start_training("none", *SLOW_SAVES)
    run = drill(chaos, space, "mid-save")
    assert run.code == 0, run
    assert run.output("preempt-during-a-save")["save"].endswith(".tmp")


def test_a_save_in_place_fails_and_the_torn_checkpoint_is_named(chaos, space):
    space.start_training("none", *SLOW_SAVES, "--save-mode=in-place", backoffLimit=0)
    run = drill(chaos, space, "mid-save")
    assert (run.code, run.summary["cause"]) == (1, "unsafe_save"), run
    assert run.output("loss-continues")["parts"]["progress"]["cause"] == "not_restarted"
    torn = run.output("preempt-during-a-save")["save"]
    assert f"A resume picks {torn}, which the fault tore" in run.summary["reason"]


def test_a_restart_budget_that_runs_out(chaos, cluster, space):
    before = cluster.node_states()
    space.start_training(backoffLimit=1, podFailurePolicy=None)
    run = drill(chaos, space, "repeated-preemption", allow_no_restart="true")
    assert (run.code, run.summary["cause"]) == (1, "not_restarted"), run
    assert run.output("loss-continues-1")["status"] == "pass"
    assert "BackoffLimitExceeded" in run.summary["reason"]
    assert cluster.node_states() == before
