"""Take Spot nodes away from a training job on GKE.

The cluster is the one that `gcp_project_id`, `gcp_region` or `gcp_zone`, and `gcp_gke_cluster_name` name.
`workload`, `ns`, `label_selector`, `role`, `rank`, `count`, `percent`, `seed`, `max_nodes` and the `allow_`
flags work as for `chaosmltrain.k8s.actions.drain_nodes`. With `node_pool` alone nothing says which pods are
the training's, so the fault counts only if the log shows a restart, or with `allow_unconfirmed`.
"""

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.arguments import Count, Percent, Seconds, Whole
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import Result
from chaosmltrain.faults.injection import Injection, fault_action
from chaosmltrain.gke import pools, preemption, resizing
from chaosmltrain.k8s.client.connection import connect
from chaosmltrain.k8s.client.names import LabelValue, Namespace, Selector, WorkloadName
from chaosmltrain.k8s.faults import strikes
from chaosmltrain.k8s.faults.guards import DEFAULT_MAX_NODES, Limits
from chaosmltrain.k8s.faults.plans import Plan, Target, plan_nodes

__all__ = ["drain_preemptible_nodes", "preempt_nodes", "resize_node_pool"]


@fault_action
def drain_preemptible_nodes(
    injection: Injection,
    node_pool: str | None = None,
    workload: WorkloadName | None = None,
    ns: Namespace = "default",
    timeout: Seconds = 300,
    *,
    label_selector: Selector | None = None,
    role: LabelValue | None = None,
    rank: Whole | None = None,
    count: Count | None = None,
    percent: Percent | None = None,
    seed: Whole | None = None,
    grace_period: Seconds | None = None,
    duration: Seconds | None = None,
    max_nodes: Count = DEFAULT_MAX_NODES,
    allow_shared_nodes: bool = False,
    allow_no_restart: bool = False,
    allow_ownerless: bool = False,
) -> Result:
    """Drain a Spot or preemptible node of `node_pool`, or under `workload`, or both.

    Evictions respect disruption budgets, and are retried until `timeout`. `grace_period` shortens the pods'
    own. The nodes are uncordoned after `duration`, or else when the run is undone.

    Returns `hit`, `nodes`, `pods`, `workers`, `left_alone`, `notes` and `seconds_to_exit`.
    """
    target = Target(workload, ns, label_selector, _in(node_pool), role, rank, count, percent, seed)
    plan = _plan(
        injection.access,
        target,
        Limits(max_nodes, False, allow_shared_nodes, allow_no_restart, allow_ownerless),
    )
    return strikes.drain(injection, plan, timeout=timeout, grace_period=grace_period, duration=duration)


@fault_action
def preempt_nodes(
    injection: Injection,
    node_pool: str | None = None,
    workload: WorkloadName | None = None,
    ns: Namespace = "default",
    timeout: Seconds = 300,
    *,
    label_selector: Selector | None = None,
    role: LabelValue | None = None,
    rank: Whole | None = None,
    count: Count | None = None,
    percent: Percent | None = None,
    seed: Whole | None = None,
    restore_timeout: Seconds = 900,
    max_nodes: Count = DEFAULT_MAX_NODES,
    allow_shared_nodes: bool = False,
    allow_no_restart: bool = False,
    allow_ownerless: bool = False,
) -> Result:
    """Have Compute Engine really preempt a node of `node_pool`, or under `workload`, or both.

    Returns once the VM has lost power, which must be within `timeout`. Its local disks are lost. It refuses a
    VM that is neither Spot nor preemptible, since that would only live-migrate. There is no `duration`: the
    pool replaces the node when Google has capacity. The undo waits up to `restore_timeout` for that.

    Returns `hit`, `nodes`, `pods`, `workers`, `left_alone`, `notes` and `seconds_to_exit`.
    """
    target = Target(workload, ns, label_selector, _in(node_pool), role, rank, count, percent, seed)
    plan = _plan(
        injection.access,
        target,
        Limits(max_nodes, False, allow_shared_nodes, allow_no_restart, allow_ownerless),
    )
    return preemption.preempt(injection, plan, timeout, restore_timeout)


@fault_action
def resize_node_pool(
    injection: Injection,
    node_pool: str,
    size: Whole | None = None,
    workload: WorkloadName | None = None,
    ns: Namespace = "default",
    timeout: Seconds = 900,
    *,
    label_selector: Selector | None = None,
    role: LabelValue | None = None,
    rank: Whole | None = None,
    seed: Whole | None = None,
    pause_autoscaler: bool = True,
    duration: Seconds | None = None,
    restore_timeout: Seconds = 900,
    max_nodes: Count = DEFAULT_MAX_NODES,
    allow_on_demand: bool = False,
    allow_shared_nodes: bool = False,
    allow_no_restart: bool = False,
    allow_ownerless: bool = False,
) -> Result:
    """Shrink `node_pool` to `size` nodes in each zone; by default, by as little as adds none to any zone.

    GKE chooses which nodes go, so every node that might must pass the refusals. It prefers drained ones, so
    one node under `workload` is drained first. The pool's autoscaler would fight the new size, so it is off
    meanwhile, unless `pause_autoscaler` is false. Each zone's size and the autoscaler come back after
    `duration`, or else when the run is undone; the undo waits up to `restore_timeout` for Ready nodes.

    Returns `hit`, `nodes` (those that went), `drained`, `pods`, `workers`, `left_alone`, `notes`, `size`,
    `sizes_before` (by zone) and `autoscaler_paused`.
    """
    pool = pools.read_pool(injection.access, pools.named_cluster(injection.access), node_pool)
    target = Target(workload, ns, label_selector, role=role, rank=rank, seed=seed)
    limits = Limits(max_nodes, allow_on_demand, allow_shared_nodes, allow_no_restart, allow_ownerless)
    shrink = resizing.plan_shrink(
        injection.access, connect(injection.access), pool, size, target, limits, pause_autoscaler
    )
    if injection.dry_run:
        drained = shrink.aimed.node_names if shrink.aimed else []
        return injection.planned(
            f"Would shrink {resizing.describe(shrink)}. {resizing.TERRAFORM_NOTE}",
            drained=drained,
            **shrink.summary(),
        )
    return resizing.carry_out(injection, shrink, timeout, restore_timeout, duration)


def _in(node_pool: str | None) -> str | None:
    return node_pool and pools.pool_selector(node_pool)


def _plan(access: Access, target: Target, limits: Limits) -> Plan:
    if not (target.node_selector or target.workload or target.label_selector):
        raise Problem("Give `node_pool`, `workload` or `label_selector`: no target never means every node.")
    return plan_nodes(connect(access), target, limits)
