"""`chaos mltrain drill` on a Job, with the shipped RBAC."""

from tests.support.drills import causes, drill
from tests.tiers.k8s.rig.space import eventually


def await_checkpoint(space):
    eventually(lambda: list(space.checkpoints.glob("*.safetensors")))


def test_it_shows_its_plan_and_strikes_only_when_told_to(chaos, cluster, space):
    before, pod = cluster.node_states(), space.start_training()
    await_checkpoint(space)
    job = [
        "--workload",
        "job/trainer",
        "--ns",
        space.ns,
        "--timeout",
        "2m",
        "--checkpoints",
        space.checkpoints,
    ]

    planned, result = drill(chaos, *job, "--dry-run")
    assert (planned.code, result["status"]) == (3, "inconclusive"), planned
    assert all(each in planned.console for each in ("Audit: ", pod["spec"]["nodeName"], "Expected lost work"))
    unasked, _ = drill(chaos, *job)
    assert unasked.code == 2 and "give --yes" in unasked.console, unasked
    assert [each["metadata"]["uid"] for each in space.running()] == [pod["metadata"]["uid"]]

    run, result = drill(chaos, *job, "--yes", "--var", "steps=100")
    assert (run.code, [each["name"] for each in result["scenarios"]]) == (0, ["spot-preemption"]), run
    assert result["cost"]["saves_on_warning"] is True
    assert space.running()[0]["metadata"]["uid"] != pod["metadata"]["uid"]
    assert cluster.node_states() == before


def test_it_finds_the_checkpoints_from_the_manifest_and_a_lost_optimizer_in_them(chaos, cluster, space):
    space.start_training("optimizer_state_lost")
    await_checkpoint(space)
    job = ["--workload", "job/trainer", "--ns", space.ns, "--timeout", "2m", "--yes"]

    run, result = drill(chaos, *job)

    assert (run.code, causes(result)) == (1, ["optimizer_state_lost"]), run
    assert result["found"]["checkpoints"] == str(space.checkpoints)
