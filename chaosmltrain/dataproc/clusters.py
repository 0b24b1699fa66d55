"""What a cluster's description says."""

from dataclasses import dataclass
from typing import Any

from chaosmltrain.activity.messages import Problem, counted
from chaosmltrain.dataproc.messages import Cluster, InstanceGroupConfig

# States that end by themselves.
BUSY = ("UPDATING", "REPAIRING", "STARTING", "CREATING")


def state_name(state: Any) -> str:
    """A state that is newer than the client arrives as a bare number."""
    return str(getattr(state, "name", f"in state {state}"))


@dataclass(frozen=True)
class Pool:
    name: str
    field: str
    repair_id: str
    minimum: int

    def config(self, cluster: Cluster) -> InstanceGroupConfig:
        found: InstanceGroupConfig = getattr(cluster.config, self.field)
        return found

    def size(self, cluster: Cluster) -> int:
        return self.config(cluster).num_instances

    def counted(self, number: int) -> str:
        return counted(number, f"{self.name} worker")


PRIMARY = Pool("primary", "worker_config", "PRIMARY_WORKER_POOL", 2)
SECONDARY = Pool("secondary", "secondary_worker_config", "SECONDARY_WORKER_POOL", 0)
POOLS = {pool.name: pool for pool in (PRIMARY, SECONDARY)}


def state(cluster: Cluster) -> str:
    return state_name(cluster.status.state)


def described(cluster: Cluster) -> str:
    """Such as "The cluster a is ERROR (out of disk)"."""
    detail = " ".join(cluster.status.detail.split()).rstrip(".")
    return f"The cluster {cluster.cluster_name} is {state(cluster)}" + (f" ({detail})" if detail else "")


def policy_uri(cluster: Cluster) -> str:
    return cluster.config.autoscaling_config.policy_uri


def uses_efm(cluster: Cluster) -> bool:
    """Enhanced Flexibility Mode."""
    return bool(cluster.config.software_config.properties.get("dataproc:efm.spark.shuffle"))


def require_virtual_machines(cluster: Cluster) -> None:
    if "virtual_cluster_config" in cluster:
        raise Problem(f"The cluster {cluster.cluster_name} runs on GKE: use the GKE actions and probes.")


def require_workers_can_go(cluster: Cluster) -> None:
    require_virtual_machines(cluster)
    if state(cluster) != "RUNNING":
        raise Problem(f"{described(cluster)}, and a fault needs it RUNNING.")
    # Older clusters show that they have one node only by this property.
    allows_none = cluster.config.software_config.properties.get("dataproc:dataproc.allow.zero.workers")
    empty = not PRIMARY.size(cluster) + SECONDARY.size(cluster)
    if state_name(getattr(cluster.config, "cluster_type", 0)) == "SINGLE_NODE" or (allows_none and empty):
        raise Problem(f"The cluster {cluster.cluster_name} is a single-node cluster, which has no workers.")
