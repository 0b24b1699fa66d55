"""End pods in parallel, by eviction or by deletion, and wait until their processes are gone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem, listed
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.faults.injection import Injection
from chaosmltrain.k8s.client import objects
from chaosmltrain.k8s.client.api import PODS, REQUEST_SECONDS, ApiError, Cluster, in_parallel
from chaosmltrain.k8s.client.connection import reconnect
from chaosmltrain.k8s.client.objects import Object, dig, full_name, name_of, namespace_of, uid_of

# Asks for one pod's end, with these DeleteOptions and within a time-out.
Request = Callable[[Cluster, Object, Object, float], object]

_RETRY_SECONDS = 1.0
_CALLS_PER_SECOND = 50
_DISRUPTION = "DisruptionTarget"


def _path(pod: Object, subresource: str | None = None) -> str:
    return PODS.path(namespace_of(pod), name_of(pod), subresource)


def _options(pod: Object, grace_period: float | None) -> Object:
    """They name the pod's UID, so a request is safe to repeat."""
    own = dig(pod, "spec", "terminationGracePeriodSeconds", default=30)
    # A `grace_period` can only shorten the pod's own, as on a node that shuts down.
    seconds = own if grace_period is None else min(own, math.ceil(grace_period))
    # With 0 the pod's record would vanish at once, while its processes still run.
    return {"preconditions": {"uid": uid_of(pod)}, "gracePeriodSeconds": max(1, seconds)}


def evict(cluster: Cluster, pod: Object, options: Object, timeout: float) -> Object:
    metadata = {"name": name_of(pod), "namespace": namespace_of(pod)}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
    return cluster.call("POST", _path(pod, "eviction"), body, retry=False, timeout=timeout)


def delete(cluster: Cluster, pod: Object, options: Object, timeout: float) -> Object:
    return cluster.call("DELETE", _path(pod), options, retry=False, timeout=timeout)


def shutdown(injection: Injection, cluster: Cluster, pods: Sequence[Object]) -> Request:
    """As a kubelet whose node shuts down: mark the pod as disrupted, then end it whatever its budget says."""
    marked = [{"ns": namespace_of(pod), "name": name_of(pod), "uid": uid_of(pod)} for pod in pods]
    data = {"cluster": cluster.identity, "run": injection.run.id, "pods": marked}
    injection.record("k8s.disruption", f"marked {listed(map(full_name, pods))} as disrupted", data)

    def shut_down(cluster: Cluster, pod: Object, options: Object, timeout: float) -> Object:
        patch = {"metadata": {"uid": uid_of(pod)}, "status": {"conditions": [_mark(injection.run.id)]}}
        cluster.patch(_path(pod, "status"), patch, strategic=True, retry=False, timeout=timeout)
        return delete(cluster, pod, options, timeout)

    return shut_down


def _mark(run_id: str) -> Object:
    message = f"The node's preemption was simulated by chaosmltrain run {run_id}."
    return {"type": _DISRUPTION, "status": "True", "reason": "TerminationByKubelet", "message": message}


def unmark(data: dict[str, Any], access: Access) -> None:
    """Take the mark off pods that were not deleted after all: it would excuse their next real failure."""
    cluster = reconnect(data["cluster"], access)
    for marked in data["pods"]:
        pod = cluster.get(PODS.path(marked["ns"], marked["name"]))
        if pod is None or uid_of(pod) != marked["uid"] or objects.is_deleting(pod):
            continue
        if dig(objects.condition(pod, _DISRUPTION), "message") == _mark(data["run"])["message"]:
            patch = {
                "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
                "status": {"conditions": [{"type": _DISRUPTION, "$patch": "delete"}]},
            }
            cluster.patch(_path(pod, "status"), patch, strategic=True, retry=False)


@dataclass
class _Progress:
    pod: Object
    accepted: bool = False
    # A request got no clear answer, so it may be what ends the pod.
    perhaps_accepted: bool = False
    gone: bool = False
    next_try: float = 0.0
    obstacle: str = "is still terminating"

    def __str__(self) -> str:
        return f"{full_name(self.pod)} {self.obstacle}"


def remove_pods(
    cluster: Cluster, pods: Sequence[Object], request: Request, grace_period: float | None, deadline: Deadline
) -> list[Object]:
    """Returns the pods that these requests ended, without those that went by themselves."""
    everyone = [_Progress(pod) for pod in pods]
    waiting = everyone

    def advance(progress: _Progress) -> None:
        timeout = min(REQUEST_SECONDS, max(1.0, deadline.remaining))
        if not progress.accepted and deadline.elapsed >= progress.next_try:
            _ask(cluster, progress, request, _options(progress.pod, grace_period), timeout)
            progress.next_try = deadline.elapsed + _RETRY_SECONDS
        elif progress.accepted:
            _look(cluster, progress, timeout)

    every = min(2.0, max(0.1, len(pods) / _CALLS_PER_SECOND))
    for _ in deadline.polls(lambda: f"pods to end: {listed(map(str, waiting), '; ')}", every):
        in_parallel(advance, waiting)
        if not (waiting := [progress for progress in waiting if not progress.gone]):
            return [progress.pod for progress in everyone if progress.accepted or progress.perhaps_accepted]
    raise Problem(f"After {deadline.seconds:g} s, {listed(map(str, waiting), '; ')}.")


def _ask(cluster: Cluster, progress: _Progress, request: Request, options: Object, timeout: float) -> None:
    try:
        request(cluster, progress.pod, options, timeout)
    except ApiError as error:
        causes = dig(error.answer, "details", "causes", default=[])
        budgets = [cause.get("message") for cause in causes if cause.get("reason") == "DisruptionBudget"]
        closing = any(cause.get("reason") == "NamespaceTerminating" for cause in causes)
        progress.perhaps_accepted |= error.status == 0 or error.status >= 500
        progress.obstacle = f"could not be removed ({error})"
        if budgets:
            progress.obstacle = f"is held by a PodDisruptionBudget ({budgets[0]})"
        _look(cluster, progress, timeout)
        several_budgets = "more than one PodDisruptionBudget" in str(error)
        may_pass = (error.transient or error.status == 409 or closing) and not several_budgets
        if not (progress.gone or may_pass):
            raise Problem(f"{full_name(progress.pod)} could not be removed. {error}") from None
    else:
        progress.accepted, progress.obstacle = True, "is still terminating"


def _look(cluster: Cluster, progress: _Progress, timeout: float) -> None:
    try:
        now = cluster.get(_path(progress.pod), retry=False, timeout=timeout)
    except ApiError as error:
        if not error.transient:
            raise
        if progress.accepted:
            progress.obstacle = f"could not be seen to end ({error})"
    else:
        if now is None or uid_of(now) != uid_of(progress.pod):
            progress.gone = True
        else:  # A finalizer may keep the record of a pod whose containers have all exited.
            progress.gone = objects.is_deleting(now) and objects.is_finished(now)
