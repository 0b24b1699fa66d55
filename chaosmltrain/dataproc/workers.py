"""The workers that really exist. Dataproc's own list runs ahead of them, so Compute Engine is asked."""

from chaosmltrain.compute.groups import GroupRef, Member, read_members
from chaosmltrain.compute.instances import VmRef, read_vms
from chaosmltrain.dataproc.api import Dataproc
from chaosmltrain.dataproc.clusters import POOLS, Pool
from chaosmltrain.dataproc.messages import Cluster


def _zone(cluster: Cluster) -> str:
    return cluster.config.gce_cluster_config.zone_uri.rpartition("/")[2]


def group_of(api: Dataproc, cluster: Cluster, pool: Pool) -> GroupRef | None:
    managed = pool.config(cluster).managed_group_config
    if managed.instance_group_manager_uri:
        return GroupRef.parse(managed.instance_group_manager_uri)
    name = managed.instance_group_manager_name
    return GroupRef(api.project, _zone(cluster), name) if name else None


def read_workers(api: Dataproc, cluster: Cluster, pool: Pool) -> list[Member]:
    if group := group_of(api, cluster, pool):
        return read_members(api.access, group)
    refs = [VmRef(api.project, _zone(cluster), name) for name in pool.config(cluster).instance_names]
    if refs and not _zone(cluster):  # A cluster across zones does not say where each VM is.
        return [Member(ref, None, "RUNNING") for ref in refs]
    vms = read_vms(api.access, refs)
    return [Member(ref, vms[ref].id, vms[ref].status) for ref in refs if ref in vms]


def all_names(cluster: Cluster, workers: list[Member]) -> set[str]:
    described = {name for pool in POOLS.values() for name in pool.config(cluster).instance_names}
    return described | {worker.name for worker in workers}


def shortfall(pool: Pool, workers: list[Member], wanted: int) -> str | None:
    """A clause, if fewer than `wanted` are running."""
    if (ready := sum(worker.ready for worker in workers)) >= wanted:
        return None
    error = next((worker.error for worker in workers if worker.error and not worker.ready), None)
    return f"only {ready} of {pool.counted(wanted)} running" + (f" ({error})" if error else "")


def yarn_shortfall(cluster: Cluster, wanted: int) -> str | None:
    """The same for the nodes that have joined YARN, if the cluster reports them."""
    active = cluster.metrics.yarn_metrics.get("yarn-nodes-active")
    return None if active is None or active >= wanted else f"only {active} of {wanted} YARN nodes active"
