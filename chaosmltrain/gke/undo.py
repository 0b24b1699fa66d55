"""Undo the changes to a node pool, from their ledger records alone."""

import logging
from collections.abc import Callable
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.errors import Missing, Problem
from chaosmltrain.activity.results import listed
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.compute.api import await_zone_operation
from chaosmltrain.compute.groups import resize_group
from chaosmltrain.gcp.settings import require_endpoint
from chaosmltrain.gke import pools, preemption
from chaosmltrain.gke.health import machine_troubles
from chaosmltrain.gke.pools import Pool
from chaosmltrain.gke.resizing import TERRAFORM_NOTE
from chaosmltrain.k8s.client.connection import connect
from chaosmltrain.runs.undo import Undo

logger = logging.getLogger("chaostoolkit.mltrain")

# GKE honours disruption budgets and grace periods for up to an hour.
_LONGEST_SHRINK_SECONDS = 4200


def _on_pool(restore: Callable[[dict[str, Any], Access, Pool, Deadline], str | None]) -> Undo:
    def undo(data: dict[str, Any], access: Access) -> str | None:
        require_endpoint(access, "container", data["endpoint"])
        # The record says which cluster, whatever the configuration of `recover` does.
        named = {**access.configuration, "gcp_parent": data["cluster"], "gcp_gke_cluster_name": None}
        access = Access(named, access.secrets, access.connections)
        pools.await_quiet(access, data["cluster"], data["pool"], Deadline(_LONGEST_SHRINK_SECONDS))
        try:
            pool = pools.read_pool(access, data["cluster"], data["pool"])
        except Missing:
            return "the node pool is gone"
        if pool.cluster_id != data["cluster_id"]:
            return "the cluster was rebuilt, and the new one is left alone"
        return restore(data, access, pool, Deadline(data["timeout"]))

    return undo


def _restore_autoscaling(data: dict[str, Any], access: Access, pool: Pool, deadline: Deadline) -> str | None:
    if not pool.autoscaling["enabled"]:
        pools.set_autoscaling(access, pool, data["autoscaling"], deadline)
        return None
    return None if pool.autoscaling == data["autoscaling"] else "someone has set it since, and that stays"


def _restore_size(data: dict[str, Any], access: Access, pool: Pool, deadline: Deadline) -> str | None:
    before, now = data["sizes_before"], pool.sizes
    # A resize that failed may have got part of the way. Any other size is someone else's doing.
    ours = {
        zone: was
        for zone, was in before.items()
        if zone in now and min(was, data["size"]) <= now[zone] <= max(was, data["size"])
    }
    # Once restored, the size is the autoscaler's again, and a second undo only waits for the nodes.
    if not data.get("restored") and any(now[zone] != was for zone, was in ours.items()):
        if ours.keys() == now.keys() and len(sizes := set(ours.values())) == 1:
            pools.set_size(access, pool, sizes.pop(), deadline)
        else:
            for group in pool.groups:
                if (was := ours.get(group.ref.location, group.target_size)) != group.target_size:
                    await_zone_operation(access, resize_group(access, group.ref, was), deadline)
    data["restored"] = True
    _await_nodes(access, pool, deadline)
    notes = []
    if others := sorted(before.keys() - ours.keys()):
        notes.append(f"someone has resized {listed(others)} since, and that stays")
    initial = pools.read_pool(access, pool.cluster_path, pool.name).message.initial_node_count
    if initial != data["initial_node_count"]:
        notes.append(f"GKE has changed initial_node_count from {data['initial_node_count']} to {initial}")
        logger.warning("%s", TERRAFORM_NOTE)
    return "; ".join(notes) or None


def _await_nodes(access: Access, pool: Pool, deadline: Deadline) -> None:
    cluster = connect(access)
    down: list[str] = []
    for _ in deadline.sparse_polls(lambda: f"the nodes of {pool.name}: {listed(down)}"):
        machines = machine_troubles(access, cluster, pool)
        if not (down := [f"{name} {trouble}" for name, (_, trouble) in machines.items() if trouble]):
            return
    raise Problem(f"{pool.name} has its size back, but after {deadline.seconds:g} s {listed(down)}.")


UNDO = {
    "gke.autoscaling": _on_pool(_restore_autoscaling),
    "gke.size": _on_pool(_restore_size),
    preemption.KIND: preemption.await_replacement,
}
