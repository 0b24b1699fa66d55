"""Load a node's CPU, memory or disk from an unprivileged pod that ends by itself."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem, counted, listed
from chaosmltrain.activity.results import Result
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.faults.injection import Injection
from chaosmltrain.k8s.client import objects
from chaosmltrain.k8s.client.api import PODS, ApiError, Cluster
from chaosmltrain.k8s.client.connection import reconnect
from chaosmltrain.k8s.client.objects import Object, dig, name_of, namespace_of, node_of, uid_of
from chaosmltrain.k8s.client.permissions import IDENTIFY, on_pods, require_permissions
from chaosmltrain.k8s.faults import scripts
from chaosmltrain.k8s.faults import timed_containers as timed
from chaosmltrain.k8s.faults.plans import Plan
from chaosmltrain.k8s.faults.strikes import striking
from chaosmltrain.k8s.faults.timed_containers import Sight, TimedContainer

IMAGE = "docker.io/library/busybox:1.37.0"

Stressed = Literal["cpu", "memory", "disk"]

# Holds the run's id, so that a pod can be traced even if its ledger is lost.
_STRESSED_BY = "chaosmltrain/stressed-by"
_NEEDS = (("get", "pods"), ("get", "pods/log"), ("create", "pods"), ("delete", "pods"))
_NOBODY = 65532
_MIB = 1 << 20
_DISK_MIB = 256
# One read of /dev/zero fills less than 2 GiB.
_MIB_PER_PROCESS = 1024
_SPARE_MIB = 64
_CONFIRMING_TICKS = 10


@dataclass(frozen=True)
class Load:
    """What was asked for. `sized_for` a node, `cores` is set, and so is `size_mib` except for the CPU."""

    resource: Stressed
    cores: int | None
    size_mib: int | None
    cpu_request: float

    def __post_init__(self) -> None:
        if self.resource == "cpu" and self.size_mib:
            raise Problem('`size_mib` is for the `resource` "memory" or "disk".')
        if self.cores and self.cpu_request > self.cores:
            raise Problem(f"`cpu_request` cannot be more than `cores` ({self.cores}).")

    def sized_for(self, node: Object) -> "Load":
        all_cores = math.ceil(_allocatable(node, "cpu"))
        cores = self.cores or (all_cores if self.resource == "cpu" else 1)
        if cores > all_cores:
            raise Problem(f"`cores` is {cores}, but {name_of(node)} has {all_cores}.")
        if self.resource == "cpu":
            return replace(self, cores=cores)
        if self.resource == "memory":
            most = _allocatable(node, "memory") / _MIB
            size, bound = self.size_mib or int(most / 10), "the allocatable memory"
        else:
            # A full disk makes the kubelet evict other pods.
            most = _allocatable(node, "ephemeral-storage") / _MIB / 10 or math.inf
            size, bound = self.size_mib or _DISK_MIB, "a tenth of the allocatable disk"
        if size > most:
            raise Problem(f"`size_mib` is {size}, over {bound} of {name_of(node)} ({most:.0f} MiB).")
        return replace(self, cores=cores, size_mib=size)

    @property
    def processes(self) -> int:
        needed = math.ceil((self.size_mib or 0) / _MIB_PER_PROCESS)
        return {"cpu": self.cores or 1, "memory": max(needed, self.cores or 1), "disk": 1}[self.resource]

    def is_confirmed(self, seen: Sight) -> bool:
        wanted = 0.9 * 1024 * self.size_mib if self.size_mib else _CONFIRMING_TICKS
        return not seen.is_over and seen.report is not None and seen.report.evidence >= wanted

    def __str__(self) -> str:
        return f"{self.size_mib} MiB of {self.resource}" if self.size_mib else counted(self.processes, "core")


def _allocatable(node: Object, resource: str) -> float:
    from kubernetes.utils import parse_quantity

    amount = dig(node, "status", "allocatable", resource, default=0)
    return float(parse_quantity(amount))  # type: ignore[no-untyped-call]


def stress(injection: Injection, plan: Plan, load: Load, image: str, duration: int, timeout: float) -> Result:
    cluster, workers = plan.cluster, plan.workers(plan.pods)
    neighbours = {node_of(pod): pod for pod in workers}
    loads = {name_of(node): load.sized_for(node) for node in plan.nodes}
    require_permissions(cluster, [IDENTIFY, *on_pods(workers, *_NEEDS)])
    prefix = f"chaosmltrain-stress-{timed.unique_suffix(injection)}"
    pods = [
        _pod(f"{prefix}-{number}", injection.run.id, neighbours[node], sized, image, duration, timeout)
        for number, (node, sized) in enumerate(loads.items())
    ]
    for pod in pods:
        _create(cluster, pod, dry_run=True)
    what = f"{listed(f'{sized} on {node}' for node, sized in loads.items())} for {duration} s"
    weak = load.resource == "cpu" and not load.cpu_request
    notes = ["With no `cpu_request`, pods that request CPU keep nearly all that they use."] if weak else []
    summary: Result = {
        "nodes": plan.node_names,
        "pods": sorted(map(objects.full_name, pods)),
        "workers": sorted(map(objects.full_name, workers)),
        "notes": notes,
        "resource": load.resource,
        "loads": {node: {"cores": each.cores, "size_mib": each.size_mib} for node, each in loads.items()},
    }
    if injection.dry_run:
        return injection.planned(" ".join([f"Would load {what}.", *notes]), **summary)

    with striking(injection, plan, ends_processes=False):
        started = [_start(injection, cluster, pod) for pod in pods]
        by_pod = {name_of(pod): loads[node_of(pod)] for pod in pods}
        reports = timed.await_reports(
            started, "the load", Deadline(timeout), lambda seen: by_pod[seen.pod_name].is_confirmed(seen)
        )
        end = timed.mark_in_effect(injection, reports, duration)
        outcome = injection.landed(" ".join([f"Loading {what}.", *notes]), True, **summary)
        timed.see_out(injection, started, "the load", end, _lapse)
        return outcome


def _pod(
    name: str, run: str, worker: Object, load: Load, image: str, duration: int, timeout: float
) -> Object:
    size = load.size_mib or 0
    # What is written counts as memory until it reaches the disk.
    memory = size if load.resource == "memory" else min(size, _DISK_MIB)
    container = {
        "name": "stress",
        "image": image,
        "command": scripts.command(
            scripts.STRESS, load.resource, duration, load.processes, math.ceil(size / load.processes)
        ),
        "resources": {
            # With no memory requested, it goes before any pod that keeps within its own request.
            "requests": {"cpu": f"{round(load.cpu_request * 1000)}m", "memory": "0"},
            "limits": {"cpu": str(load.cores), "memory": f"{memory + _SPARE_MIB + 2 * load.processes}Mi"},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    }
    labels = {_STRESSED_BY: run, "sidecar.istio.io/inject": "false"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace_of(worker), "labels": labels},
        "spec": {
            "nodeName": node_of(worker),
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": duration + math.ceil(timeout),
            "terminationGracePeriodSeconds": 2,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "imagePullSecrets": worker["spec"].get("imagePullSecrets", []),
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _user_of(worker) or _NOBODY,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": [{"name": "scratch", "emptyDir": {"sizeLimit": f"{size + _SPARE_MIB}Mi"}}],
        },
    }


def _user_of(worker: Object) -> int | None:
    """OpenShift admits only ids from the namespace's own range, as the worker's is."""
    trainer = next(c for c in worker["spec"]["containers"] if c["name"] == objects.main_container(worker))
    users = (dig(part, "securityContext", "runAsUser") for part in (trainer, worker["spec"]))
    return next(filter(None, users), None)


def _create(cluster: Cluster, pod: Object, dry_run: bool = False) -> Object:
    ns, advice = namespace_of(pod), "It meets the restricted profile, so a webhook must have changed it."
    try:
        with timed.admission_explained("the pod that makes the load", advice):
            return cluster.call("POST", PODS.path(ns), pod, query={"dryRun": "All" if dry_run else None})
    except ApiError as error:
        # A retry meets the pod of a call whose answer was lost.
        if error.status != 409:
            raise
        return cluster.call("GET", PODS.path(ns, name_of(pod)))


def _start(injection: Injection, cluster: Cluster, pod: Object) -> TimedContainer:
    ns, name = namespace_of(pod), name_of(pod)
    data = {"cluster": cluster.identity, "ns": ns, "pod": name, "run": injection.run.id}
    injection.record("k8s.stress", f"stressed {node_of(pod)}", data)
    return TimedContainer(cluster, ns, name, uid_of(_create(cluster, pod)), "stress")


def _lapse(seen: Sight) -> str | None:
    if seen.is_over:
        return seen.ending
    return "the pod was deleted" if objects.is_deleting(seen.pod or {}) else None


def relieve(data: dict[str, Any], access: Access) -> str | None:
    """The kubelet lets a pod go only once its processes have ended."""
    cluster, path = reconnect(data["cluster"], access), PODS.path(data["ns"], data["pod"])
    for _ in Deadline(timed.RESTORE_SECONDS).polls(f"{data['pod']} to end", timed.POLL_SECONDS):
        pod = cluster.get(path)
        if pod is None or objects.labels_of(pod).get(_STRESSED_BY) != data["run"]:
            return None
        if not objects.is_deleting(pod):
            try:
                cluster.call("DELETE", path, {"preconditions": {"uid": uid_of(pod)}})
            except ApiError as error:
                if error.status != 404:
                    raise
    raise Problem(f"The pod {data['pod']} is still there {timed.RESTORE_SECONDS} s after its deletion.")
