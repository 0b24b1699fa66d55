"""Real load on the machine that all the nodes share, so it is kept small and short."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from chaoslib.exceptions import ActivityFailed

from chaosmltrain.faults.actions import undo_faults
from chaosmltrain.k8s.actions import stress_nodes
from chaosmltrain.runs.current import current_run
from tests.support.experiments import activity, experiment, shipped
from tests.tiers.k8s.rig import image
from tests.tiers.k8s.rig.space import eventually, node_of

TRAINER = "deployment/trainer"
STRESSORS = "chaosmltrain/stressed-by"
SCRATCH = "lib/kubelet/pods/*/volumes/*/scratch/*"


@pytest.fixture
def allowed(machines, space):
    space.grant("rbac-stress.yaml", "create", "pods")


def weigh(processes, niceness):
    """Stands in for cgroups, which this cluster lacks: one core for the node, and a weight for each pod.

    Both weights are far above those of whatever else the machine runs, which so cannot sway the result.
    """
    for process in processes:
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            process.cpu_affinity([max(os.sched_getaffinity(0))])
            process.nice(niceness)
            Path(f"/proc/{process.pid}/autogroup").write_text(str(niceness))


def memory_load(machines):
    """Debian's BusyBox runs dd inside the shell, so it keeps the script's command line."""
    return max(machines.processes("memory"), key=lambda process: process.memory_info().rss)


def test_contention_shows_as_lost_throughput(chaos, machines, space, allowed):
    leader, _ = space.start_pair()
    eventually(lambda: list(space.checkpoints.glob("*.safetensors")))
    weigh(machines.processes("--checkpoints=/data/checkpoints"), -10)
    settings = {
        "ns": space.ns,
        "checkpoints": space.checkpoints,
        "image": image.NAME,
        "rank": 0,
        "steps": 250,
    }

    run = chaos.start(shipped("kubernetes/contention.json"), cores=1, duration=12, timeout="2m", **settings)
    run.await_console("Action: stress")
    # The script's shell, its load and its reporter.
    eventually(lambda: run.process.poll() is not None or len(machines.processes("cpu")) >= 3)
    weigh(machines.processes("cpu"), -20)
    run.wait()

    assert run.code == 1 and "throughput_kept was missed: throughput_ratio is" in run.console, run
    cost = run.output("throughput-is-kept")
    assert cost["status"] == "pass" and 0 < cost["throughput_ratio"] < 0.7, run
    assert cost["steps_per_second_after"] > cost["steps_per_second_during"] / 0.7
    assert run.output("stress")["nodes"] == [node_of(leader)]
    assert not space.pods(STRESSORS) and not machines.processes("cpu")


def test_memory_is_held_under_the_workers_user_id_until_the_undo(machines, space, allowed):
    context = {"runAsNonRoot": True, "runAsUser": 43210, "seccompProfile": {"type": "RuntimeDefault"}}
    space.start_replicas("trainer", securityContext=context)

    stress_nodes(TRAINER, space.ns, resource="memory", size_mib=200, duration="1h", image=image.NAME)

    load = memory_load(machines)
    assert load.memory_info().rss > 180 << 20
    assert space.pods(STRESSORS)[0]["spec"]["securityContext"]["runAsUser"] == 43210
    undo_faults()
    assert not space.pods(STRESSORS) and not load.is_running() and current_run().doubt() is None


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=lambda number: number.name)
def test_it_clears_after_the_runner_is_ended(chaos, machines, space, allowed, number):
    space.start_replicas("trainer")
    duration = 12 if number == signal.SIGKILL else 3600
    arguments = {"resource": "disk", "size_mib": 4, "duration": duration, "image": image.NAME}
    load = activity("k8s.actions.stress_nodes", workload=TRAINER, ns=space.ns, **arguments)
    run = chaos.start(experiment(method=[{**load, "pauses": {"after": 600}}])).await_console("Loading 4 MiB")
    assert [file.stat().st_size for file in machines.files(SCRATCH)] == [4 << 20]

    run.send(number).wait()

    if number == signal.SIGKILL:
        eventually(lambda: space.pods(STRESSORS)[0]["status"]["phase"] == "Succeeded")
        assert not machines.processes("disk") and not machines.files(SCRATCH)
        recovered = chaos("mltrain", "recover")
        assert recovered.code == 0 and "undone: stressed" in recovered.console, recovered
    assert not space.pods(STRESSORS) and not machines.processes("disk") and not machines.files(SCRATCH)


def test_a_load_that_dies_early_proves_nothing(machines, space, allowed):
    space.start_replicas("trainer")
    stress_nodes(TRAINER, space.ns, resource="memory", size_mib=9, duration="1h", image=image.NAME)

    memory_load(machines).kill()

    assert "ended early: a process of the load has died" in eventually(current_run().doubt)
    eventually(lambda: not space.pods(STRESSORS))


def test_memory_is_not_loaded_under_a_pod_that_nothing_would_bring_back(space, allowed):
    space.create("v1", "Pod", "bare", space.template({})["spec"], labels={"app": "bare"})
    (pod,) = space.await_running()
    target = {"label_selector": "app=bare", "ns": space.ns, "dry_run": True}

    with pytest.raises(ActivityFailed, match=r"no controller would bring back .*bare"):
        stress_nodes(resource="memory", **target)
    assert stress_nodes(resource="memory", allow_ownerless=True, **target)["nodes"] == [node_of(pod)]
    assert stress_nodes(resource="cpu", **target)["nodes"] == [node_of(pod)]


def test_refusals_leave_nothing(machines, space):
    (pod,) = space.start_replicas("trainer")

    def refused(message, **arguments):
        with pytest.raises(ActivityFailed, match=message):
            stress_nodes(TRAINER, space.ns, **{"image": image.NAME, "cores": 1, **arguments})
        assert not space.pods(STRESSORS)

    refused("without these Kubernetes permissions: create pods")
    space.grant("rbac-stress.yaml", "create", "pods")
    refused("over the allocatable memory", resource="memory", size_mib=10**9)
    refused("`cores` is 9999, but", cores=9999)
    refused("over `max_nodes`", count=4)
    refused("cannot be pulled", image="localhost/absent:test")
    plan = stress_nodes(TRAINER, space.ns, dry_run=True)
    assert plan["loads"] == {node_of(pod): {"cores": len(os.sched_getaffinity(0)), "size_mib": None}}
    spec = {"limits": [{"type": "Container", "min": {"memory": "1Mi"}}]}
    space.create("v1", "LimitRange", "floor", spec)
    eventually(lambda: machines.get(f"/api/v1/namespaces/{space.ns}/limitranges")["items"])
    refused("The cluster refuses the pod .* minimum memory usage", dry_run=True)
    labels = dict.fromkeys(("cloud.google.com/gke-spot", "cloud.google.com/gke-provisioning"))
    machines.patch_node(node_of(pod), metadata={"labels": labels})
    refused("allow_on_demand")
