"""PyTorchJob, TFJob and MPIJob."""

from collections.abc import Sequence
from dataclasses import replace

from chaosmltrain.k8s.client.api import Resource
from chaosmltrain.k8s.client.objects import Object, container_restarts, dig, labels_of, number_in
from chaosmltrain.k8s.workloads.kinds.model import Group, Kind, Loss, Place, Restarts, by_conditions

_LABELS = "training.kubeflow.org"
_ROLE_ORDER = ("chief", "master", "worker", "launcher", "ps", "evaluator")
_LAUNCHER_BACKOFF_LIMIT = 6


def _specs_key(job: Object) -> str:
    return str(next((key for key in job["spec"] if key.endswith("ReplicaSpecs")), ""))


def _groups(job: Object) -> list[Group]:
    groups, key = [], _specs_key(job)
    for name, spec in dig(job, "spec", key, default={}).items():
        role, replicas = name.lower(), spec.get("replicas", 1)
        least = dig(job, "spec", "elasticPolicy", "minReplicas", default=replicas)
        needed = min(least, replicas) if role == "worker" else replicas
        groups.append(Group(role, replicas, needed, ("spec", key, name, "template")))
    return sorted(groups, key=lambda group: (*_ROLE_ORDER, group.role).index(group.role))


def _place(job: Object, pod: Object) -> Place:
    labels = labels_of(pod)
    role = (labels.get(f"{_LABELS}/replica-type") or labels.get(f"{_LABELS}/job-role", "")).lower()
    return Place(role, 0 if role == "launcher" else number_in(pod, f"{_LABELS}/replica-index"))


def _restarts(job: Object, pods: Sequence[Object], default_limit: int | None = None) -> Restarts:
    statuses = dig(job, "status", "replicaStatuses", default={}).values()
    failed = sum(dig(status, "failed", default=0) for status in statuses)
    used = max(failed, sum(map(container_restarts, pods)))
    limit = dig(job, "spec", "runPolicy", "backoffLimit", default=default_limit)
    return Restarts(used, None if limit is None else max(0, limit - used))


def _out_of_restarts(job: Object, restarts: Restarts, loss: Loss) -> str | None:
    return "its runPolicy.backoffLimit leaves no restart" if restarts.left == 0 else None


def _fatal(job: Object, restarts: Restarts, loss: Loss, default_policy: str = "OnFailure") -> str | None:
    specs = {role.lower(): spec for role, spec in dig(job, "spec", _specs_key(job), default={}).items()}
    for role in sorted({_place(job, pod).role for pod in loss.pods}):
        if dig(specs, role, "restartPolicy", default=default_policy) == "Never":
            return f"the restartPolicy of its {role} is Never"
    return _out_of_restarts(job, restarts, loss)


PYTORCHJOB = Kind(
    "PyTorchJob",
    Resource("kubeflow.org/v1", "pytorchjobs"),
    f"{_LABELS}/job-name",
    by_conditions("Failed", "Succeeded", "Suspended", "Restarting", "Running", otherwise="pending"),
    _groups,
    _place,
    _restarts,
    _fatal,
    keeps_succeeded=True,
)

TFJOB = replace(
    PYTORCHJOB,
    name="TFJob",
    resource=Resource("kubeflow.org/v1", "tfjobs"),
    fatal=lambda job, restarts, loss: _fatal(job, restarts, loss, default_policy="Never"),
)

# Its launcher is a Job, whose retries start the training again whichever pod was lost.
MPIJOB = replace(
    PYTORCHJOB,
    name="MPIJob",
    resource=Resource("kubeflow.org/v2beta1", "mpijobs"),
    restarts=lambda job, pods: _restarts(job, pods, _LAUNCHER_BACKOFF_LIMIT),
    fatal=_out_of_restarts,
)
