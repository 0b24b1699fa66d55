import json

import pytest

from tests.support.experiments import shipped
from tests.tiers.k8s.rig.admin import is_true
from tests.tiers.k8s.rig.cluster import POOL
from tests.tiers.k8s.rig.space import eventually

BUGS = {
    "drain": "diverged",
    "lose-rank-0": "restarted_from_scratch",
    "shrinking-pool": "weights_not_restored",
    "spot-preemption": "weights_not_restored",
}


def drill(chaos, gke, space, name):
    path = shipped(f"gke/{name}.json")
    held = {"duration": "1s"} if "duration" in json.loads(path.read_text())["configuration"] else {}
    where = {**gke.named, "node_pool": POOL, "ns": space.ns, "checkpoints": space.checkpoints}
    autoscaling = gke.pool(POOL).autoscaling.__class__(gke.pool(POOL).autoscaling)
    run = chaos.run(path, **where, **held, timeout="2m", steps=100)
    nodes = space.cluster.nodes().values()
    assert [(is_true(node, "Ready"), node["spec"].get("unschedulable")) for node in nodes] == [
        (True, None)
    ] * 3, run
    assert gke.pool(POOL).autoscaling == autoscaling
    written = run.console + json.dumps(run.journal) + (chaos.folder / "chaostoolkit.log").read_text()
    assert space.token not in written
    assert "PRIVATE KEY" not in written
    return run


@pytest.mark.parametrize("name", BUGS)
def test_a_healthy_job_passes_and_its_node_is_replaced(chaos, machines, gke, space, name):
    first = space.start_training()
    node = machines.node(first["spec"]["nodeName"])["metadata"]

    run = drill(chaos, gke, space, name)

    assert run.code == 0, run
    assert run.journal["run"][-1]["output"]["nodes"] == [node["name"]]
    assert len(run.output("loss-continues")["restarts"]) == 1
    assert space.running()[0]["metadata"]["uid"] != first["metadata"]["uid"]
    now = machines.node(node["name"])
    fate = "gone" if now is None else "kept" if now["metadata"]["uid"] == node["uid"] else "replaced"
    assert fate == {"drain": "kept", "shrinking-pool": "gone"}.get(name, "replaced")


@pytest.mark.parametrize(("name", "bug"), BUGS.items())
def test_a_broken_resume_fails_with_its_cause(chaos, gke, space, name, bug):
    space.start_training(bug)
    run = drill(chaos, gke, space, name)
    assert (run.code, run.summary["status"], run.summary["cause"]) == (1, "fail", bug), run


def test_one_command_drills_a_node_pool(chaos, machines, gke, space):
    first = space.start_training()
    eventually(lambda: list(space.checkpoints.glob("*.safetensors")))
    where = [f"--project={gke.named['gcp_project_id']}", f"--region={gke.named['gcp_region']}"]
    job = ["--cluster=train", f"--node-pool={POOL}", "--workload=job/trainer", f"--ns={space.ns}"]

    run = chaos("mltrain", "drill", *where, *job, "--timeout=2m", "--var=steps=100", "--yes")

    assert run.code == 0, run
    assert run.console.index(first["spec"]["nodeName"]) < run.console.index("PASS Safe as far as tried")
    assert space.running()[0]["metadata"]["uid"] != first["metadata"]["uid"]
