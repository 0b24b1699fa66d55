"""Shrink a node pool under a job."""

from dataclasses import dataclass, replace

from chaosmltrain.activity.messages import Problem, counted, listed
from chaosmltrain.activity.results import Result
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.compute.api import await_zone_operation
from chaosmltrain.compute.groups import read_members, resize_group
from chaosmltrain.faults.injection import Injection
from chaosmltrain.gcp import settings
from chaosmltrain.gke.pools import Pool, pool_selector
from chaosmltrain.k8s.client.connection import connect
from chaosmltrain.k8s.client.objects import labels_of, node_of
from chaosmltrain.k8s.client.permissions import require_permissions
from chaosmltrain.k8s.faults import guards, strikes
from chaosmltrain.k8s.faults.guards import Limits, Target
from chaosmltrain.k8s.faults.plans import Plan, plan_given_nodes, plan_nodes
from chaosmltrain.k8s.workloads.nodes import list_nodes

TERRAFORM_NOTE = "If Terraform manages the pool, it must ignore changes to `initial_node_count`."
_ZONE_LABEL = "topology.kubernetes.io/zone"


@dataclass(frozen=True)
class Shrink:
    pool: Pool
    size: int
    # Every node that GKE might remove.
    at_risk: Plan
    # A node under the workload. GKE prefers to remove drained nodes, so this one is drained first.
    aimed: Plan | None
    # The pool's autoscaler is on, and is to be off meanwhile.
    pause: bool

    def summary(self) -> Result:
        return {"sizes_before": self.pool.sizes, "size": self.size, "autoscaler_paused": self.pause}

    def __str__(self) -> str:
        before = "/".join(str(size) for _, size in sorted(self.pool.sizes.items()))
        return f"{self.pool.name} from {before} to {counted(self.size, 'node')} in each zone"


def plan_shrink(pool: Pool, size: int | None, target: Target, limits: Limits, pause: bool) -> Shrink:
    cluster = connect(pool.api.access)
    _require_resizable(pool)
    smallest, largest = min(pool.sizes.values()), max(pool.sizes.values())
    size = max(0, min(smallest, largest - 1)) if size is None else size
    if size >= largest:
        raise Problem(f"`size` is for each zone, and must be under the {largest} that {pool.name} has now.")
    if size > smallest:
        raise Problem(f"`size` is for each zone, so {size} would add nodes to a zone that has {smallest}.")
    if size and pool.message.placement_policy.tpu_topology:
        raise Problem(f"{pool.name} is one TPU slice, which can only be whole or have `size` 0.")
    guards.require_within_cap(sum(max(0, now - size) for now in pool.sizes.values()), limits)
    zones = sorted(zone for zone, now in pool.sizes.items() if now > size)
    nodes = list_nodes(cluster, pool_selector(pool.name), metadata_only=True)
    nodes = [node for node in nodes if labels_of(node).get(_ZONE_LABEL) in zones]
    at_risk = plan_given_nodes(cluster, nodes, target, limits)
    if not at_risk.nodes:
        raise Problem(f"The node pool {pool.name} has no node in the cluster.")
    aimed = None
    if at_risk.workload:
        selector = f"{pool_selector(pool.name)},{_ZONE_LABEL} in ({','.join(zones)})"
        aimed = plan_nodes(cluster, replace(target, node_selector=selector), limits)
        require_permissions(cluster, strikes.drain_permissions(aimed))
    pool.api.require_permissions()
    return Shrink(pool, size, at_risk, aimed, pause and pool.autoscaling["enabled"])


def _require_resizable(pool: Pool) -> None:
    if pool.autopilot:
        raise Problem("Autopilot sizes its own node pools: use `drain_preemptible_nodes`.")
    if pool.status != "RUNNING":
        raise Problem(f"Refusing to start: the node pool {pool.name} is {pool.status}, not RUNNING.")
    if pool.message.queued_provisioning.enabled or pool.message.config.flex_start:
        raise Problem(
            f"Refusing to start: {pool.name} queues for its nodes, so no resize could bring them back."
        )
    if not pool.groups or len(pool.groups) > len(pool.sizes):
        raise Problem(
            f"Refusing to start: {pool.name} does not have one group in each zone, as in an upgrade."
        )
    if running := pool.api.running_operations():
        raise Problem(f"Refusing to start: GKE is still busy with {listed(running)}.")


def carry_out(
    injection: Injection, shrink: Shrink, timeout: float, restore: float, duration: float | None
) -> Result:
    access, pool, plan = injection.access, shrink.pool, shrink.at_risk
    drained = shrink.aimed.node_names if shrink.aimed else []
    if injection.dry_run:
        reason = f"Would shrink {shrink}. {TERRAFORM_NOTE}"
        return injection.planned(reason, drained=drained, **shrink.summary())
    where = {
        "endpoint": settings.endpoint(access, "container"),
        "cluster": pool.api.cluster,
        "cluster_id": pool.cluster_id,
        "pool": pool.name,
        "timeout": restore,
    }
    with strikes.striking(injection, plan):
        deadline = Deadline(timeout)
        if shrink.pause:
            data = {**where, "autoscaling": pool.autoscaling}
            injection.record("gke.autoscaling", f"turned off the autoscaler of {pool.name}", data)
            pool.api.set_autoscaling({"enabled": False}, deadline)
        _require_unchanged(pool)
        if len(set(pool.sizes.values())) > 1:
            # Only its groups can restore uneven zones. This changes nothing, and shows that it is allowed.
            group = pool.groups[0]
            await_zone_operation(access, resize_group(access, group.ref, group.target_size), deadline)
        ended = []
        if shrink.aimed:
            ended = strikes.empty_nodes(injection, shrink.aimed, None, deadline)
            strikes.mark_gone(injection, plan, ended)
        _require_unchanged(pool)
        data = {**where, **shrink.summary(), "initial_node_count": pool.message.initial_node_count}
        injection.record("gke.size", f"shrank {shrink}", data)
        pool.api.set_size(shrink.size, deadline)
        staying = _await_size(pool, shrink.size, deadline)
        removed = [name for name in plan.node_names if name not in staying]
        ended += [pod for pod in plan.pods if node_of(pod) in removed and node_of(pod) not in drained]
        strikes.mark_gone(injection, plan, ended)
        reason = f"Shrank {shrink}; {listed(removed)} went, and {strikes.describe_pods(plan, ended)}."
        changed = {**plan.summary(ended), "nodes": removed, "drained": drained, **shrink.summary()}
        return injection.landed(reason, plan.hit(ended), duration, **changed)


def _require_unchanged(pool: Pool) -> None:
    """The refusals saw only the nodes of the plan, and an autoscaler may have acted since."""
    if pool.api.read().sizes != pool.sizes:
        raise Problem(f"Refusing to go on: the size of {pool.name} has changed since the plan was made.")


def _await_size(pool: Pool, size: int, deadline: Deadline) -> set[str]:
    """The names that stay. The operation may end before the VMs have gone."""
    for _ in deadline.sparse_polls(f"the VMs of {pool.name} to go"):
        members = [read_members(pool.api.access, group.ref) for group in pool.groups]
        if all(len(zone) <= size for zone in members):
            return {member.name for zone in members for member in zone}
    raise Problem(f"After {deadline.seconds:g} s, {pool.name} still has more than {size} VMs in a zone.")
