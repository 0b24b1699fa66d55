"""Cordon a node so that exactly that cordon, and no other, can be undone."""

from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.faults.injection import Injection
from chaosmltrain.k8s.client.api import MANAGER, NODES, REQUEST_SECONDS, ApiError, Cluster
from chaosmltrain.k8s.client.connection import reconnect
from chaosmltrain.k8s.client.objects import Object, dig, labels_of, name_of, uid_of
from chaosmltrain.k8s.workloads.nodes import CORDONED_BY, is_cordoned


def cordon(injection: Injection, cluster: Cluster, planned: Object, deadline: Deadline) -> None:
    """Record and cordon the node, unless someone already has."""
    name, run_id = name_of(planned), injection.run.id
    data = {"cluster": cluster.identity, "node": name, "uid": uid_of(planned), "run": run_id}
    recorded = False
    for _ in deadline.polls(f"the cordon of {name}", 0.3):
        timeout = min(REQUEST_SECONDS, max(1.0, deadline.remaining))
        try:
            node = cluster.get(NODES.path(name=name), retry=False, timeout=timeout)
            if node is None or uid_of(node) != data["uid"]:
                raise Problem(f"The node {name} went away before it could be cordoned.")
            if is_cordoned(node):
                return
            data["version"] = node["metadata"]["resourceVersion"]
            if recorded:
                injection.run.ledger.save()
            else:
                injection.record("k8s.cordon", f"cordoned {name}", data)
                recorded = True
            _update(cluster, node, run_id, {"unschedulable": True}, timeout)
            return
        except ApiError as error:
            if not error.transient and error.status != 409:
                raise
            last = error
    raise Problem(f"Could not cordon {name} within {deadline.seconds:g} s: {last}")


def uncordon(data: dict[str, Any], access: Access) -> str | None:
    cluster = reconnect(data["cluster"], access)
    node = cluster.get(NODES.path(name=data["node"]))
    if node is None:
        return "the node is gone"
    if uid_of(node) != data["uid"]:
        return "the node was replaced, and the new one is left alone"
    if node["metadata"]["resourceVersion"] == data["version"]:
        # The cordon has not arrived, but may be on its way. It applies only to this version, so move on.
        node = _update(cluster, node, data["run"], {})
    if labels_of(node).get(CORDONED_BY) != data["run"]:
        return "the cordon is not this run's, and stays" if is_cordoned(node) else None
    if _cordoned_by_another(node):
        _update(cluster, node, None, {})
        return "someone has cordoned the node again, and that cordon stays"
    _update(cluster, node, None, {"unschedulable": None})
    return None


def _update(
    cluster: Cluster, node: Object, run_id: str | None, spec: Object, timeout: float = REQUEST_SECONDS
) -> Object:
    """Set the label and the spec together, and only if the node is still as it was read."""
    metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "labels": {CORDONED_BY: run_id}}
    patch = {"metadata": metadata, "spec": spec}
    return cluster.patch(NODES.path(name=name_of(node)), patch, retry=False, timeout=timeout)


def _cordoned_by_another(node: Object) -> bool:
    managers = {
        entry.get("manager")
        for entry in dig(node, "metadata", "managedFields", default=[])
        if dig(entry, "fieldsV1", "f:spec", "f:unschedulable") is not None
    }
    return bool(managers) and MANAGER not in managers
