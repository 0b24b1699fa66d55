"""Scenarios in which we choose a pod and mark the log, and another tool strikes."""

from typing import Any

from chaosmltrain.drills.model import Scenario
from chaosmltrain.drills.steps import TRAIN, Step, fault, step

_CHOOSE = step("choose-a-pod", "k8s.actions.kill_workers", "workload ns rank allow_no_restart", dry_run=True)
_JUDGES = "and judges the resume. The pod is picked at random, or by `rank`."
_RESOURCE = "mltrain-${mltrain_run}"


def _handed_over(fault_name: str, action: Step) -> list[Step]:
    return [TRAIN, _CHOOSE, fault("mark-the-fault", "faults.actions.mark_fault", name=fault_name), action]


def _chaosk8s(name: str, module: str, func: str, /, **arguments: Any) -> Step:
    provider = {"type": "python", "module": f"chaosk8s.{module}.actions", "func": func}
    given = {"secrets": ["kubernetes"], "arguments": {"ns": "${ns}", **arguments}}
    return {"type": "action", "name": name, "provider": provider | given}


def _create_and_delete(group: str, kind: str, plural: str, spec: dict[str, Any]) -> tuple[Step, Step]:
    where = {"group": group, "version": "v1alpha1", "plural": plural}
    resource = {
        "apiVersion": f"{group}/v1alpha1",
        "kind": kind,
        "metadata": {"name": _RESOURCE},
        "spec": spec,
    }
    return (
        _chaosk8s(f"create-{kind.lower()}", "crd", "create_custom_object", **where, resource=resource),
        _chaosk8s(f"delete-{kind.lower()}", "crd", "delete_custom_object", **where, name=_RESOURCE),
    )


def _gremlin(name: str, method: str, attack: str, **body: Any) -> Step:
    url = "${gremlin_url}/attacks/" + attack + "?teamId=${gremlin_team_id}"
    headers = {"Authorization": "Key ${gremlin_api_key}"}
    provider = {"type": "http", "method": method, "url": url, "headers": headers, "timeout": 30}
    if body:
        provider |= {"headers": {**headers, "Content-Type": "application/json"}, "arguments": body}
    return {"type": "action", "name": name, "provider": provider}


_TERMINATE = _chaosk8s(
    "terminate-pod", "pod", "terminate_pods", name_pattern="^${mltrain_pod}$", grace_period=15
)

_MESH_POD = {"namespaces": ["${ns}"], "fieldSelectors": {"metadata.name": "${mltrain_pod}"}}
_MESH_SPEC = {"action": "pod-kill", "mode": "one", "gracePeriod": 15, "selector": _MESH_POD}
_MESH, _MESH_UNDO = _create_and_delete("chaos-mesh.org", "PodChaos", "podchaos", _MESH_SPEC)

# One interval fills the duration, so that Litmus strikes once.
_ONCE = {"TOTAL_CHAOS_DURATION": "10", "CHAOS_INTERVAL": "10", "FORCE": "false"}
_LITMUS_ENV = [{"name": name, "value": value} for name, value in _ONCE.items()]
_LITMUS_SPEC = {
    "engineState": "active",
    "chaosServiceAccount": "${litmus_service_account}",
    "selectors": {"pods": [{"namespace": "${ns}", "names": "${mltrain_pod}"}]},
    "experiments": [{"name": "pod-delete", "spec": {"components": {"env": _LITMUS_ENV}}}],
}
_LITMUS, _LITMUS_UNDO = _create_and_delete("litmuschaos.io", "ChaosEngine", "chaosengines", _LITMUS_SPEC)

_CONTAINERS = {"multiSelectLabels": {"io.kubernetes.pod.uid": ["${mltrain_pod_uid}"]}}
_SHUTDOWN = {
    "command": {"type": "shutdown", "commandType": "Shutdown", "args": ["-d", "0"]},
    "target": {"type": "Random", "percent": 100, "containers": _CONTAINERS},
}

SCENARIOS = {
    "chaosk8s": Scenario(
        "Training survives a pod that chaosk8s deletes",
        f"Has chaosk8s delete one pod of the workload, with 15 s of grace, {_JUDGES}",
        _handed_over("a pod deletion by chaosk8s", _TERMINATE),
    ),
    "chaos-mesh": Scenario(
        "Training survives a pod that Chaos Mesh kills",
        f"Has Chaos Mesh kill one pod of the workload, with 15 s of grace, {_JUDGES}",
        _handed_over("a pod-kill by Chaos Mesh", _MESH),
        rollbacks=[_MESH_UNDO],
    ),
    "litmus": Scenario(
        "Training survives a pod that LitmusChaos deletes",
        f"Has LitmusChaos delete one pod of the workload, once, {_JUDGES} "
        "The namespace needs the pod-delete ChaosExperiment and its service account.",
        _handed_over("a pod-delete by LitmusChaos", _LITMUS),
        {"litmus_service_account": "pod-delete-sa"},
        rollbacks=[_LITMUS_UNDO],
    ),
    "gremlin": Scenario(
        "Training survives a pod that Gremlin shuts down",
        f"Has Gremlin kill the containers of one pod of the workload, without warning, {_JUDGES} "
        "It needs GREMLIN_API_KEY in the environment.",
        _handed_over("a shutdown by Gremlin", _gremlin("start-attack", "POST", "new", **_SHUTDOWN)),
        {"gremlin_url": "https://api.gremlin.com/v1"},
        rollbacks=[_gremlin("halt-attack", "DELETE", "${mltrain_reply}")],
        secrets={"gremlin": {"gremlin_api_key": {"type": "env", "key": "GREMLIN_API_KEY"}}},
    ),
}
