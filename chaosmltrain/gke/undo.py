"""Undo the changes to a node pool, from their ledger records alone."""

from collections.abc import Callable
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Missing, Problem, listed, logger
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.compute.api import await_zone_operation
from chaosmltrain.compute.groups import resize_group
from chaosmltrain.gcp.settings import require_endpoint
from chaosmltrain.gke import preemption
from chaosmltrain.gke.health import machine_troubles
from chaosmltrain.gke.pools import Pool, PoolApi
from chaosmltrain.gke.resizing import TERRAFORM_NOTE
from chaosmltrain.k8s.client.connection import connect
from chaosmltrain.runs.undo import Undo

# GKE honours disruption budgets and grace periods for up to an hour.
_LONGEST_SHRINK_SECONDS = 4200


def _on_pool(restore: Callable[[dict[str, Any], Pool, Deadline], str | None]) -> Undo:
    def undo(data: dict[str, Any], access: Access) -> str | None:
        require_endpoint(access, "container", data["endpoint"])
        # The record says which cluster, whatever the configuration of `recover` does.
        named = {**access.configuration, "gcp_parent": data["cluster"], "gcp_gke_cluster_name": None}
        api = PoolApi(Access(named, access.secrets, access.connections), data["cluster"], data["pool"])
        api.await_quiet(Deadline(_LONGEST_SHRINK_SECONDS))
        try:
            pool = api.read()
        except Missing:
            return "the node pool is gone"
        if pool.cluster_id != data["cluster_id"]:
            return "the cluster was rebuilt, and the new one is left alone"
        return restore(data, pool, Deadline(data["timeout"]))

    return undo


def _restore_autoscaling(data: dict[str, Any], pool: Pool, deadline: Deadline) -> str | None:
    if not pool.autoscaling["enabled"]:
        pool.api.set_autoscaling(data["autoscaling"], deadline)
        return None
    return None if pool.autoscaling == data["autoscaling"] else "someone has set it since, and that stays"


def _restore_size(data: dict[str, Any], pool: Pool, deadline: Deadline) -> str | None:
    access, before, now = pool.api.access, data["sizes_before"], pool.sizes
    # A resize that failed may have got part of the way. Any other size is someone else's doing.
    ours = {
        zone: was
        for zone, was in before.items()
        if zone in now and min(was, data["size"]) <= now[zone] <= max(was, data["size"])
    }
    # Once restored, the size is the autoscaler's again, and a second undo only waits for the nodes.
    if not data.get("restored") and any(now[zone] != was for zone, was in ours.items()):
        if ours.keys() == now.keys() and len(sizes := set(ours.values())) == 1:
            pool.api.set_size(sizes.pop(), deadline)
        else:
            for group in pool.groups:
                if (was := ours.get(group.ref.location, group.target_size)) != group.target_size:
                    await_zone_operation(access, resize_group(access, group.ref, was), deadline)
    data["restored"] = True
    _await_nodes(pool, deadline)
    notes = []
    if others := sorted(before.keys() - ours.keys()):
        notes.append(f"someone has resized {listed(others)} since, and that stays")
    initial = pool.api.read().message.initial_node_count
    if initial != data["initial_node_count"]:
        notes.append(f"GKE has changed initial_node_count from {data['initial_node_count']} to {initial}")
        logger.warning("%s", TERRAFORM_NOTE)
    return "; ".join(notes) or None


def _await_nodes(pool: Pool, deadline: Deadline) -> None:
    cluster = connect(pool.api.access)
    down: list[str] = []
    for _ in deadline.sparse_polls(lambda: f"the nodes of {pool.name}: {listed(down)}"):
        machines = machine_troubles(cluster, pool)
        if not (down := [f"{name} {trouble}" for name, (_, trouble) in machines.items() if trouble]):
            return
    raise Problem(f"{pool.name} has its size back, but after {deadline.seconds:g} s {listed(down)}.")


UNDO = {
    "gke.autoscaling": _on_pool(_restore_autoscaling),
    "gke.size": _on_pool(_restore_size),
    preemption.KIND: preemption.await_replacement,
}
