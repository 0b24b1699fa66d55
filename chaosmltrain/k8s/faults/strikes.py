"""Carry out a plan. `drain`, `preempt` and `kill` each check permissions and return the action's result."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import Result, counted, listed
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.faults.injection import Injection
from chaosmltrain.k8s.client.api import in_parallel
from chaosmltrain.k8s.client.objects import Object, is_finished, name_of
from chaosmltrain.k8s.client.permissions import Permission, on_pods, require_permissions
from chaosmltrain.k8s.faults import guards, removal
from chaosmltrain.k8s.faults.cordons import cordon
from chaosmltrain.k8s.faults.plans import Plan
from chaosmltrain.k8s.workloads.logs import await_last_words, capture_outputs
from chaosmltrain.k8s.workloads.nodes import is_cordoned, pods_on
from chaosmltrain.k8s.workloads.witness import WorkloadWitness

# Undo records name the cluster by this namespace's UID.
IDENTIFY = Permission("get", "namespaces", "kube-system", "kube-system")


@contextmanager
def striking(injection: Injection, plan: Plan, ends_processes: bool = True) -> Iterator[None]:
    """`Injection.strike`, with the workload's witness, and with the output of its pods being captured."""
    witness = WorkloadWitness(plan.workload, injection.access) if plan.workload else None
    with injection.strike(witness, ends_processes):
        capture_outputs(plan.cluster, injection.access, injection.run.folder / "pods")
        yield


def mark_gone(injection: Injection, plan: Plan, pods: Sequence[Object]) -> None:
    """Call once `pods` have ended: it waits for their last output, and marks the landing in the logs."""
    await_last_words(plan.cluster, injection.access, pods)
    injection.mark_landing()


def cordon_permissions(plan: Plan) -> list[Permission]:
    return [
        IDENTIFY,
        *(Permission("patch", "nodes", name=name_of(n)) for n in plan.nodes if not is_cordoned(n)),
    ]


def drain_permissions(plan: Plan) -> list[Permission]:
    return cordon_permissions(plan) + on_pods(plan.pods, ("create", "pods/eviction"), ("get", "pods"))


def close_nodes(injection: Injection, plan: Plan, deadline: Deadline) -> list[Object]:
    """Cordon the plan's nodes, and return the pods to remove from them: more may have come since the plan."""
    for node in plan.nodes:
        cordon(injection, plan.cluster, node, deadline)
    return occupants_now(plan)


def occupants_now(plan: Plan) -> list[Object]:
    """The pods to remove from the plan's nodes, once they have passed the refusals again."""
    found = in_parallel(
        lambda n: guards.sort_occupants(plan.cluster, pods_on(plan.cluster, name_of(n))), plan.nodes
    )
    for node, occupants in zip(plan.nodes, found, strict=True):
        if refusal := plan.refusal(node, occupants):
            raise Problem(f"Refusing to go on, since a pod has just arrived: {refusal}.")
    return [pod for occupants in found for pod in occupants.to_remove]


def empty_nodes(
    injection: Injection, plan: Plan, grace_period: float | None, deadline: Deadline
) -> list[Object]:
    """The drain itself, for use inside `striking`. Returns the pods that it evicted."""
    pods = close_nodes(injection, plan, deadline)
    return removal.remove_pods(plan.cluster, pods, removal.eviction(grace_period), deadline)


def drain(
    injection: Injection,
    plan: Plan,
    *,
    timeout: float,
    grace_period: float | None = None,
    duration: float | None = None,
) -> Result:
    require_permissions(plan.cluster, drain_permissions(plan))
    nodes = listed(plan.node_names)
    if injection.dry_run:
        return _planned(injection, plan, f"Would drain {nodes} of")
    return _strike(
        injection,
        plan,
        lambda deadline: empty_nodes(injection, plan, grace_period, deadline),
        f"Drained {nodes} of",
        timeout,
        duration,
    )


def preempt(
    injection: Injection,
    plan: Plan,
    *,
    timeout: float,
    grace_period: float,
    duration: float | None = None,
) -> Result:
    needs = on_pods(plan.pods, ("patch", "pods/status"), ("delete", "pods"), ("get", "pods"))
    require_permissions(plan.cluster, cordon_permissions(plan) + needs)
    how = f"{listed(plan.node_names)} with {grace_period:g} s of grace, ending"
    if injection.dry_run:
        return _planned(injection, plan, f"Would preempt {how}")

    def shut_down(deadline: Deadline) -> list[Object]:
        pods = [pod for pod in close_nodes(injection, plan, deadline) if not is_finished(pod)]
        request = removal.shutdown(injection, plan.cluster, pods, grace_period)
        return removal.remove_pods(plan.cluster, pods, request, deadline)

    return _strike(injection, plan, shut_down, f"Preempted {how}", timeout, duration)


def kill(injection: Injection, plan: Plan, *, timeout: float, grace_period: float) -> Result:
    require_permissions(plan.cluster, on_pods(plan.pods, ("delete", "pods"), ("get", "pods")))
    if injection.dry_run:
        return _planned(injection, plan, "Would kill")
    request = removal.deletion(grace_period)
    return _strike(
        injection,
        plan,
        lambda end: removal.remove_pods(plan.cluster, plan.pods, request, end),
        "Killed",
        timeout,
    )


def describe_pods(plan: Plan, pods: Sequence[Object]) -> str:
    workers = plan.workers(pods)
    if not workers:
        return counted(len(pods), "pod") + (f" (none of {plan.workload})" if plan.workload else "")
    others = f" and {counted(len(pods) - len(workers), 'other pod')}" if len(pods) > len(workers) else ""
    return listed(sorted(map(name_of, workers))) + others


def _planned(injection: Injection, plan: Plan, verb: str) -> Result:
    return injection.planned(
        " ".join([f"{verb} {describe_pods(plan, plan.pods)}.", *plan.notes]), **plan.summary()
    )


def _strike(
    injection: Injection,
    plan: Plan,
    remove: Callable[[Deadline], list[Object]],
    verb: str,
    timeout: float,
    duration: float | None = None,
) -> Result:
    with striking(injection, plan):
        deadline = Deadline(timeout)
        removed = remove(deadline)
        seconds = deadline.elapsed
        mark_gone(injection, plan, removed)
        reason = " ".join([f"{verb} {describe_pods(plan, removed)} in {seconds:.1f} s.", *plan.notes])
        return injection.landed(
            reason, plan.hit(removed), duration, seconds_to_exit=seconds, **plan.summary(removed)
        )
