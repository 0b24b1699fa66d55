"""What a node's labels and status say."""

import math
import re

from chaosmltrain.k8s.client.api import NODES, PODS, Cluster
from chaosmltrain.k8s.client.objects import Object, condition, dig, labels_of, name_of

POOL_LABEL = "cloud.google.com/gke-nodepool"
# Holds the run's id, so that a cordon can be traced even if its ledger is lost.
CORDONED_BY = "chaosmltrain/cordoned-by"

# A value of None means that the label's presence is enough.
_SPOT_LABELS = (
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("cloud.google.com/gke-provisioning", "spot"),
    ("cloud.google.com/gke-provisioning", "preemptible"),
    ("machine.openshift.io/interruptible-instance", None),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("kubernetes.azure.com/priority", "spot"),
    ("eks.amazonaws.com/capacityType", "spot"),
    ("karpenter.sh/capacity-type", "spot"),
)


def list_nodes(cluster: Cluster, selector: str | None = None, metadata_only: bool = False) -> list[Object]:
    return list(cluster.items(NODES.path(), selector, metadata_only=metadata_only))


def pods_on(cluster: Cluster, node: str, cached: bool = False) -> list[Object]:
    """The server's cache is indexed by node. Without it, many servers read every pod to answer."""
    return list(cluster.items(PODS.path(), fields=f"spec.nodeName={node}", cached=cached))


def is_spot(node: Object) -> bool:
    labels = labels_of(node)
    return any(key in labels and value in (None, labels[key].lower()) for key, value in _SPOT_LABELS)


def is_node_ready(node: Object) -> bool:
    return condition(node, "Ready") is not None


def is_cordoned(node: Object) -> bool:
    return bool(dig(node, "spec", "unschedulable"))


def slice_note(node: Object) -> str | None:
    """Says so if the node is one host of a TPU slice, which works only as a whole."""
    topology = labels_of(node).get("cloud.google.com/gke-tpu-topology", "")
    chips = str(dig(node, "status", "capacity", "google.com/tpu"))
    if not re.fullmatch(r"\d+(x\d+)+", topology) or not chips.isdecimal() or not int(chips):
        return None
    hosts = math.prod(map(int, topology.split("x"))) // int(chips)
    if hosts < 2:
        return None
    return f"{name_of(node)} stands for a whole {topology} TPU slice: losing it stops all {hosts} hosts."
