"""Is ML Diagnostics installed, and does it reach a workload's pods?"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from chaosmltrain.activity.messages import counted, listed
from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS, Result, result
from chaosmltrain.k8s.client.api import NAMESPACES, PODS, Cluster
from chaosmltrain.k8s.client.objects import Object, dig, is_live, is_ready, labels_of, name_of
from chaosmltrain.k8s.workloads.finding import Workload
from chaosmltrain.k8s.workloads.health import assess

CHECKS = ("version", "cert_manager", "injection_webhook", "connection_operator", "kind", "label", "injected")

_FIRST_MANAGED = "1.35.0-gke.3065000"
_NAMESPACE = "gke-mldiagnostics"
_LABEL = "managed-mldiagnostics-gke"
# A TrainJob runs as a JobSet.
_KINDS = ("JobSet", "RayJob", "LeaderWorkerSet")
# What the webhook adds to a pod. The SDK refuses to start a run without both.
_VARIABLES = {"GKE_DIAGON_IDENTIFIER", "GKE_DIAGON_METADATA"}
_CERT_MANAGER_PARTS = ("controller", "cainjector", "webhook")


class Installation(NamedTuple):
    managed: bool
    version: str
    # The pods in the namespaces of ML Diagnostics and of cert-manager.
    pods: list[Object]
    cert_manager: list[Object]


def read_installation(gke: Any, cluster: Cluster, cert_manager_ns: str) -> Installation:
    """`gke` is the client's Cluster."""
    managed = gke.managed_machine_learning_diagnostics_config.enabled
    return Installation(
        managed,
        gke.current_master_version,
        list(cluster.items(PODS.path(_NAMESPACE))),
        [] if managed else list(cluster.items(PODS.path(cert_manager_ns))),
    )


def find_label(workload: Workload) -> str | None:
    """Which of "workload" and "namespace" carries the label."""
    if dig(workload.layout, "metadata", "labels", _LABEL) == "true":
        return "workload"
    namespace = workload.cluster.call("GET", NAMESPACES.path(name=workload.ns))
    return "namespace" if labels_of(namespace).get(_LABEL) == "true" else None


def _installation_findings(found: Installation) -> Iterator[tuple[str, str]]:
    if found.managed and _numbers(found.version) < _numbers(_FIRST_MANAGED):
        has = found.version or "an unknown version"
        yield "version", f"the managed set-up needs GKE {_FIRST_MANAGED} or later, and the cluster has {has}"
    ready = {labels_of(pod).get("app.kubernetes.io/component") for pod in found.cert_manager if is_ready(pod)}
    if not found.managed and (down := [part for part in _CERT_MANAGER_PARTS if part not in ready]):
        yield "cert_manager", f"cert-manager has no ready {listed(down, ' or ')}"
    for check in ("injection_webhook", "connection_operator"):
        part = check.replace("_", "-")
        pods = [pod for pod in found.pods if _runs(pod, part)]
        # GKE does not say where it runs the managed parts, so only those that can be seen must be ready.
        if not any(map(is_ready, pods)) and (pods or not found.managed):
            yield check, f"no pod of the {part} {'is ready' if pods else 'exists'} in {_NAMESPACE}"


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _runs(pod: Object, part: str) -> bool:
    """A Helm release may rename the pods, but not their chart or their image."""
    images = [container["image"].rpartition("/")[2] for container in pod["spec"]["containers"]]
    return any(part in name for name in (name_of(pod), *labels_of(pod).values(), *images))


def _is_injected(pod: Object) -> bool:
    return any(
        {variable["name"] for variable in container.get("env") or []} >= _VARIABLES
        for container in pod["spec"]["containers"]
    )


def judge_diagnostics(
    found: Installation,
    workload: Workload,
    pods: Sequence[Object],
    labelled: str | None,
    allow: Sequence[str],
) -> Result:
    live = [pod for pod in pods if is_live(pod)]
    bare = sorted(name_of(pod) for pod in live if not _is_injected(pod))
    reasons = dict(_installation_findings(found))
    if workload.kind and (workload.kind.runs_as or workload.kind.name) not in _KINDS:
        reasons["kind"] = f"the webhook serves only a {listed(_KINDS, ' or ')}"
    if not labelled:
        reasons["label"] = f"neither it nor its namespace has the label {_LABEL}=true"
    if bare:
        reasons["injected"] = f"the webhook did not reach {listed(bare)}, and acts only when a pod is created"

    mode, health = "managed" if found.managed else "manual", assess(workload, pods)
    subject = f"ML Diagnostics ({mode} set-up)"
    if held := [reason for check, reason in reasons.items() if check not in allow]:
        verdict = result(FAIL, f"{subject} is not ready for {workload}: {'; '.join(held)}.")
    elif health.phase != "running":
        # The pods that are still to come may miss the webhook.
        verdict = result(INCONCLUSIVE, f"{subject} cannot be judged on every pod: {health.detail}.")
    else:
        reached = f"{len(live) - len(bare)} of {counted(len(live), 'pod')}"
        verdict = result(PASS, f"{subject} is ready for {workload}, and reaches {reached}.")
    return {
        **verdict,
        "mode": mode,
        "version": found.version,
        "labelled": labelled,
        "phase": health.phase,
        "pods_injected": len(live) - len(bare),
        "not_injected": bare,
        "findings": [{"check": c, "reason": reason, "allowed": c in allow} for c, reason in reasons.items()],
    }


def is_final(verdict: Result) -> bool:
    """Waiting helps only a part that is starting, and a workload that is not yet whole."""
    held = {finding["check"] for finding in verdict["findings"] if not finding["allowed"]}
    lasting = held & {"version", "kind", "label", "injected"}
    return bool(lasting) or verdict["phase"] in ("succeeded", "failed")
