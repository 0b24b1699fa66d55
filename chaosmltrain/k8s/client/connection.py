"""The one way to a cluster, for faults, probes, pod output and undo alike."""

import os

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem
from chaosmltrain.k8s.client.api import Cluster
from chaosmltrain.k8s.client.endpoints import choose_endpoint


def connect(access: Access) -> Cluster:
    """The cluster that `access` names. A drill keeps to it, even if the kubeconfig is switched meanwhile."""
    known = access.connections
    settings = {key: value for key, value in access.configuration.items() if key.startswith("gcp_")}
    variables = {key: value for key, value in os.environ.items() if key.startswith("KUBE")}
    key = repr((settings, access.secrets, variables))
    with known.lock:
        cluster: Cluster | None = known.clusters.get(key)
        # Outside a drill, as in a notebook, each call follows the kubeconfig's current context.
        if cluster is None or not (known.in_drill or cluster.endpoint.explicit):
            cluster = Cluster(choose_endpoint(access))
            for other in known.clusters.values() if known.in_drill else ():
                _refuse_accidental_mix(cluster, other)
            known.clusters[key] = cluster
        return cluster


def _refuse_accidental_mix(one: Cluster, other: Cluster) -> None:
    """An activity that lists no `secrets` gets none, and would judge whatever cluster is the default."""
    deliberate = one.endpoint.explicit and other.endpoint.explicit
    if not deliberate and one.host != other.host and one.identity != other.identity:
        raise Problem(
            f"This run has used {other.host} ({other.endpoint.origin}), but this activity would reach "
            f"another cluster, {one.host} ({one.endpoint.origin}): give every activity the same `secrets`."
        )


def reconnect(identity: str, access: Access) -> Cluster:
    """The cluster of an undo record, and no other."""
    cluster = connect(access)
    if cluster.identity != identity:
        raise Problem(
            f"{cluster.host} ({cluster.endpoint.origin}) is another cluster than the one that was changed, "
            f"whose kube-system namespace has the UID {identity}."
        )
    return cluster
