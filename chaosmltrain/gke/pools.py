"""Read and change a node pool through the GKE API."""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.errors import Missing, Problem
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.compute.groups import Group, GroupRef, read_group
from chaosmltrain.gcp.calls import ONCE, call
from chaosmltrain.gcp.gke_access import cluster_manager, cluster_path, get_cluster
from chaosmltrain.gcp.operations import Progress, await_operation
from chaosmltrain.gcp.settings import resource_name
from chaosmltrain.k8s.workloads.nodes import POOL_LABEL

_UPDATE = "container.clusters.update"
_BUSY = re.compile(r"incompatible operation|ALREADY_HAS_OPERATION|try again once it is done", re.IGNORECASE)
_BUSY_POLL_SECONDS = 2.0


@dataclass(frozen=True)
class Pool:
    cluster_path: str
    # New when a cluster is rebuilt under the same name.
    cluster_id: str
    autopilot: bool
    # The client's NodePool. It has no current size: only its groups have.
    message: Any
    groups: list[Group]

    @property
    def name(self) -> str:
        return str(self.message.name)

    @property
    def path(self) -> str:
        return f"{self.cluster_path}/nodePools/{self.name}"

    @property
    def status(self) -> str:
        return str(getattr(self.message.status, "name", self.message.status))

    @property
    def sizes(self) -> dict[str, int]:
        """By zone. During a blue-green upgrade a zone has two groups."""
        sizes: dict[str, int] = {}
        for group in self.groups:
            sizes[group.ref.location] = sizes.get(group.ref.location, 0) + group.target_size
        return sizes

    @property
    def autoscaling(self) -> dict[str, Any]:
        settings = self.message.autoscaling
        return dict(type(settings).to_dict(settings, use_integers_for_enums=False))


def pool_selector(name: str) -> str:
    return f"{POOL_LABEL}={resource_name('node_pool', name)}"


def named_cluster(access: Access) -> str:
    if path := cluster_path(access):
        return path
    raise Problem(
        "Name the cluster in the configuration: `gcp_project_id`, `gcp_region`, `gcp_gke_cluster_name`."
    )


def read_pool(access: Access, path: str, name: str) -> Pool:
    cluster = get_cluster(path, access)
    found = next((pool for pool in cluster.node_pools if pool.name == name), None)
    if found is None:
        there = ", ".join(pool.name for pool in cluster.node_pools) or "none"
        raise Missing(f"The GKE cluster {cluster.name} has no node pool {name!r}; it has {there}.")
    # Autopilot hides its VMs and groups from Compute Engine's API.
    urls = [] if cluster.autopilot.enabled else found.instance_group_urls
    try:
        groups = [read_group(access, GroupRef.parse(url)) for url in urls]
    except Missing as error:
        # To an undo, `Missing` means that the pool itself is gone.
        raise Problem(str(error)) from None
    return Pool(path, cluster.id, cluster.autopilot.enabled, found, groups)


def set_size(access: Access, pool: Pool, size: int, deadline: Deadline) -> None:
    """`size` is for each zone."""
    request = {"name": pool.path, "node_count": size}
    _change(
        access, pool, "resize", lambda: cluster_manager(access).set_node_pool_size(request, **ONCE), deadline
    )


def set_autoscaling(access: Access, pool: Pool, settings: dict[str, Any], deadline: Deadline) -> None:
    request = {"name": pool.path, "autoscaling": settings}
    manager = cluster_manager(access)
    _change(access, pool, "update", lambda: manager.set_node_pool_autoscaling(request, **ONCE), deadline)


def _change(access: Access, pool: Pool, verb: str, send: Callable[[], Any], deadline: Deadline) -> None:
    """GKE has no request ids, but these changes set absolute values, so they are safe to repeat."""
    for _ in deadline.polls("the cluster's other operation to end", _BUSY_POLL_SECONDS):
        try:
            begun = call(f"{verb} the node pool {pool.name}", send, _UPDATE)
        except Problem as error:
            if not _BUSY.search(str(error)) or not deadline.remaining:
                raise
        else:
            _await(
                access, pool.cluster_path, begun.name, f"the {verb} of the node pool {pool.name}", deadline
            )
            return
    raise Problem(f"Cannot {verb} the node pool {pool.name}: the cluster stayed busy with another operation.")


def _location_of(cluster: str) -> str:
    return cluster.rpartition("/clusters/")[0]


def _await(access: Access, cluster: str, operation: str, what: str, deadline: Deadline) -> None:
    await_operation(what, lambda: _progress(access, cluster, operation, what), deadline)


def _progress(access: Access, cluster: str, operation: str, what: str) -> Progress:
    name = f"{_location_of(cluster)}/operations/{operation}"
    found = call(
        f"follow {what}",
        lambda: cluster_manager(access).get_operation(name=name, **ONCE),
        "container.operations.get",
    )
    error = found.error.message or (f"code {found.error.code}" if found.error.code else None)
    return Progress(found.status == type(found).Status.DONE, error, found.detail)


def running_operations(access: Access, cluster: str, pool: str) -> list[str]:
    found = call(
        "list the cluster's operations",
        lambda: cluster_manager(access).list_operations({"parent": _location_of(cluster)}, **ONCE),
        "container.operations.list",
    ).operations
    # A link has the project's number, not its id. Some changes of a pool link to its cluster.
    own = f"/clusters/{cluster.rpartition('/')[2]}"
    return [
        each.name
        for each in found
        if each.status != type(each).Status.DONE
        and each.target_link.endswith((own, f"{own}/nodePools/{pool}"))
    ]


def await_quiet(access: Access, cluster: str, pool: str, deadline: Deadline) -> None:
    """A change that is still under way, perhaps one whose reply was lost, would overtake its own undo."""

    def look() -> Progress:
        running = running_operations(access, cluster, pool)
        return Progress(not running, detail=", ".join(running))

    await_operation(f"the operations on the node pool {pool}", look, deadline)


def require_permissions(access: Access, pool: Pool) -> None:
    """GKE has no call that tests them, but it denies a request before it looks for the target."""
    nothing = f"no-such-{secrets.token_hex(8)}"
    request = {"name": f"{pool.cluster_path}/nodePools/{nothing}", "node_count": 1}
    manager = cluster_manager(access)
    with suppress(Missing):
        call(
            f"resize the node pool {pool.name}", lambda: manager.set_node_pool_size(request, **ONCE), _UPDATE
        )
    with suppress(Missing):
        _progress(access, pool.cluster_path, f"operation-{nothing}", "the cluster's operations")
