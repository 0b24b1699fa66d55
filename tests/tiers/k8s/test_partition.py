"""Real packets, dropped by the real kernel. The test image stands in for the default one."""

import json
import signal

import pytest
from chaoslib.exceptions import ActivityFailed

from chaosmltrain.faults.actions import undo_faults
from chaosmltrain.k8s.actions import partition_workers
from chaosmltrain.runs.current import current_run
from tests.support.experiments import activity, experiment, shipped
from tests.tiers.k8s.rig import image
from tests.tiers.k8s.rig.cluster import ADDRESS, PORT
from tests.tiers.k8s.rig.space import eventually, name_of, uids

WORKERS = "statefulset/workers"
LISTENING = "httpd -p 8000 -h /bin; trap exit TERM; sleep 86400 & wait"


@pytest.fixture
def allowed(machines, space):
    space.enforce("privileged")
    space.grant("rbac-partition.yaml", "patch", "pods", "ephemeralcontainers")


def drill(chaos, space, **variables):
    settings = {"ns": space.ns, "checkpoints": space.checkpoints, "image": image.NAME, "rank": 0}
    return chaos.run(shipped("kubernetes/partition.json"), **{**settings, "duration": 10, **variables})


def reach(space, pod, address, port=8000):
    """How a connection fares: "open", "silent" or the error."""
    program = (
        "import socket, sys\n"
        "try: socket.create_connection((sys.argv[1], int(sys.argv[2])), 1.5); print('open')\n"
        "except TimeoutError: print('silent')\n"
        "except OSError as error: print(error)"
    )
    words = [
        "exec",
        "-n",
        space.ns,
        name_of(pod),
        "-c",
        "trainer",
        "--",
        "python",
        "-c",
        program,
        address,
        port,
    ]
    return space.cluster.kubectl(*words).strip()


def addresses(pod):
    return [each["ip"] for each in pod["status"]["podIPs"]]


def start_workers(space, count=2):
    return sorted(space.start_replicas("workers", count, LISTENING, "StatefulSet"), key=name_of)


def exit_codes(space):
    """Of the containers that were added to the pods. None for one that has not ended."""
    added = (each for pod in space.pods() for each in pod["status"].get("ephemeralContainerStatuses", []))
    return [each["state"].get("terminated", {}).get("exitCode") for each in added]


def permits(space):
    return [
        key for pod in space.pods() for key in pod["metadata"].get("annotations", {}) if "partition" in key
    ]


def test_a_job_that_waits_out_the_partition_passes(chaos, space, allowed):
    pods = space.start_pair("wait")

    run = drill(chaos, space, timeout="2m", image=image.NFT_ONLY)

    assert run.code == 0, run
    cost = run.output("training-recovers")
    assert (cost["steps_per_second_during"], cost["restart_count"]) == (0, 0)
    assert cost["seconds_to_first_step"] >= 10
    assert uids(space.running()) == uids(pods) and not permits(space)


def test_a_job_that_crashes_on_the_time_out_and_resumes_passes(chaos, space, allowed):
    pods = space.start_pair("crash")

    run = drill(chaos, space, timeout="2m")

    assert run.code == 0, run
    assert run.output("training-recovers")["restart_count"] >= 1
    assert not uids(pods[:1]) & uids(space.running())


def test_a_job_that_hangs_fails_as_stalled(chaos, space, allowed):
    leader, peer = space.start_pair("hang")
    eventually(lambda: list(space.checkpoints.glob("*.safetensors")))

    run = drill(chaos, space, timeout="35s")

    assert (run.code, run.summary["cause"]) == (1, "stalled"), run
    eventually(lambda: reach(space, leader, addresses(peer)[0], 29500) == "open")


def test_both_directions_and_families_fall_silent_until_the_undo(space, allowed):
    cut, peer = start_workers(space)
    links = [(one, address) for one, other in ((cut, peer), (peer, cut)) for address in addresses(other)]
    assert len(links) == 4

    fault = partition_workers(
        WORKERS, space.ns, rank=0, duration="1h", image=image.NAME, allow_unconfirmed=True
    )

    assert (fault["hit"], len(fault["addresses"])) == (None, 2)
    assert [reach(space, *link) for link in links] == ["silent"] * 4
    eventually(lambda: reach(space, cut, ADDRESS, PORT) == "open")
    undo_faults()
    eventually(lambda: all(reach(space, *link) == "open" for link in links))
    eventually(lambda: sorted(exit_codes(space), key=str) == [0, 143])
    assert not permits(space) and current_run().doubt() is None


def test_a_partition_that_ends_early_proves_nothing(machines, space, allowed):
    start_workers(space)
    far_side = f"{ADDRESS}/32"
    partition_workers(
        WORKERS, space.ns, rank=0, addresses=far_side, duration="1h", image=image.NAME, allow_unconfirmed=True
    )

    min(machines.processes(far_side), key=lambda shell: len(shell.parents())).terminate()

    assert "The partition in workers-0 ended early" in eventually(current_run().doubt)
    eventually(lambda: not current_run().pending and not permits(space))


def test_it_heals_after_the_runner_is_killed_and_even_its_own_container(chaos, machines, space, allowed):
    pods, far_side = start_workers(space), f"{ADDRESS}/32"
    arguments = {
        "count": 2,
        "addresses": far_side,
        "duration": 20,
        "image": image.NAME,
        "allow_unconfirmed": True,
    }
    cut = activity("k8s.actions.partition_workers", workload=WORKERS, ns=space.ns, **arguments)
    run = chaos.start(experiment(method=[{**cut, "pauses": {"after": 600}}])).await_console("Cut workers-0")

    run.send(signal.SIGKILL).wait()
    min(machines.processes(far_side), key=lambda shell: len(shell.parents())).kill()

    assert [reach(space, pod, ADDRESS, PORT) for pod in pods] == ["silent"] * 2
    eventually(lambda: all(reach(space, pod, ADDRESS, PORT) == "open" for pod in pods))
    eventually(lambda: set(exit_codes(space)) == {0, 137})
    recovered = chaos("mltrain", "recover")
    assert recovered.code == 0 and "undone: partitioned workers-0" in recovered.console, recovered
    # Only the rules of the killed container were left, expired, for another to remove.
    assert len(exit_codes(space)) == 3 and not permits(space)


def test_a_container_that_starts_after_the_undo_does_nothing(space, allowed, proxy):
    start_workers(space)
    late = []

    def hold_back(call):
        if "/ephemeralcontainers" in call.path and not late and permits(space):
            late.append(call)
            return 400, b""
        return None

    proxy.rule = hold_back
    with pytest.raises(ActivityFailed, match="answered PATCH"):
        partition_workers(WORKERS, space.ns, image=image.NAME, duration="1h", secrets=proxy.secrets)
    pod = late[0].path.split("/")[6]
    space.cluster.call(
        "PATCH", late[0].path, json.loads(late[0].body), "application/strategic-merge-patch+json"
    )

    eventually(lambda: exit_codes(space) == [3])
    assert "called off" in space.cluster.kubectl("logs", "-n", space.ns, pod, "--all-containers")


def test_refusals_change_nothing(machines, space):
    start_workers(space)

    def refused(message, workload=WORKERS, **arguments):
        with pytest.raises(ActivityFailed, match=message):
            partition_workers(workload, space.ns, image=image.NAME, **arguments)

    refused("without these Kubernetes permissions: .*pods/ephemeralcontainers")
    space.grant("rbac-partition.yaml", "patch", "pods", "ephemeralcontainers")
    refused("enforces the restricted Pod Security profile.*enforce=privileged", dry_run=True)
    refused("enforces the restricted Pod Security profile")
    refused("No other pod .* give `addresses`", count=2)
    space.enforce("privileged")
    space.start_replicas("on-host", hostNetwork=True)
    refused("cuts off the node", "deployment/on-host", addresses=ADDRESS)
    assert partition_workers(WORKERS, space.ns, dry_run=True)["reason"].startswith("Would cut")
    assert not any(pod["spec"].get("ephemeralContainers") for pod in space.pods()) and not permits(space)


def test_a_partition_that_cannot_take_effect_fails_and_says_why(space, allowed):
    start_workers(space)
    for name, message in {
        image.WITHOUT_IPTABLES: "the image has no iptables",
        image.WITHOUT_SHELL: "must have a POSIX `sh`",
        image.NAME: "missed the training: it dropped no packet",
        "localhost/absent:test": "cannot be pulled .* Set `image`",
    }.items():
        with pytest.raises(ActivityFailed, match=message):
            partition_workers(WORKERS, space.ns, rank=0, image=name, duration=10)
        assert undo_faults()["undone"] == [] and not permits(space)
