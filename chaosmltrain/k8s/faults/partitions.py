"""Drop a pod's packets with iptables, from an ephemeral container in the pod's own network namespace."""

from collections.abc import Sequence
from ipaddress import ip_network
from typing import Annotated, Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.arguments import Names, checked
from chaosmltrain.activity.messages import Problem, counted, listed
from chaosmltrain.activity.results import Result
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.faults.injection import Injection
from chaosmltrain.k8s.client import objects
from chaosmltrain.k8s.client.api import PODS, Cluster, in_parallel
from chaosmltrain.k8s.client.connection import reconnect
from chaosmltrain.k8s.client.objects import Object, dig, name_of, namespace_of, uid_of
from chaosmltrain.k8s.client.permissions import IDENTIFY, on_pods, require_permissions
from chaosmltrain.k8s.faults import scripts
from chaosmltrain.k8s.faults import timed_containers as timed
from chaosmltrain.k8s.faults.plans import Plan
from chaosmltrain.k8s.faults.strikes import striking
from chaosmltrain.k8s.faults.timed_containers import Sight, TimedContainer

# Alpine with both back ends of iptables, as every k3s cluster runs it.
IMAGE = "docker.io/rancher/klipper-lb:v0.4.13"

_PRIVILEGES = {
    "runAsUser": 0,
    "runAsNonRoot": False,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW"]},
}
_NEEDS = (("get", "pods"), ("get", "pods/log"), ("patch", "pods"), ("patch", "pods/ephemeralcontainers"))


def _addresses(value: Any) -> tuple[str, ...]:
    try:
        names = checked("addresses", Names, value)
        # An IPv6 zone may hold any text.
        if names and not any("%" in name for name in names):
            return tuple(dict.fromkeys(str(ip_network(name)) for name in names))
    except ValueError:
        pass
    raise ValueError('IP addresses or ranges with no host bits, such as "10.0.0.7, 10.4.0.0/16"')


Addresses = Annotated[tuple[str, ...], _addresses]


def partition(
    injection: Injection,
    plan: Plan,
    addresses: Sequence[str] | None,
    image: str,
    duration: int,
    timeout: float,
) -> Result:
    if on_host := [name_of(pod) for pod in plan.pods if pod["spec"].get("hostNetwork")]:
        raise Problem(f"Refusing to partition {listed(on_host)}: with hostNetwork, that cuts off the node.")
    far_side = listed(addresses) if addresses else counted(len(_peers(plan)), "peer")
    addresses = addresses or _addresses_of_peers(plan)
    require_permissions(plan.cluster, [IDENTIFY, *on_pods(plan.pods, *_NEEDS)])
    suffix = timed.unique_suffix(injection)
    container = _container(suffix, image, duration, addresses)
    in_parallel(lambda pod: _add(plan.cluster, pod, container, dry_run=True), plan.pods)
    what = f"{listed(sorted(map(name_of, plan.pods)))} off from {far_side} for {duration} s"
    summary = {**plan.summary(plan.pods), "addresses": addresses}
    if injection.dry_run:
        return injection.planned(f"Would cut {what}.", **summary)

    with striking(injection, plan, ends_processes=False):
        deadline = Deadline(timeout)
        cuts = [_cut(injection, plan.cluster, pod, container, suffix) for pod in plan.pods]
        reports = timed.await_reports(cuts, "the partition", deadline, lambda seen: bool(seen.report))
        end = timed.mark_in_effect(injection, reports, duration)
        dropped = sum(report.evidence for report in reports)
        if not dropped and not injection.allow_unconfirmed:
            dropped = _await_drops(cuts, deadline)
        reason = f"Cut {what}; {counted(dropped, 'packet')} dropped so far."
        outcome = injection.landed(reason, True if dropped else None, packets_dropped=dropped, **summary)
        timed.see_out(injection, cuts, "the partition", end, _lapse)
        return outcome


def _lapse(seen: Sight) -> str | None:
    """A worker that crashes takes the partition with it, which is an outcome like any other."""
    pod = seen.pod
    if pod is None or not objects.is_live(pod) or seen.exit_code is None:
        return None
    crashed = dig(objects.statuses_of(pod), objects.main_container(pod), "state", "terminated")
    return None if crashed else seen.ending


def _peers(plan: Plan) -> list[Object]:
    chosen = set(map(uid_of, plan.pods))
    return [pod for pod in plan.members if uid_of(pod) not in chosen and dig(pod, "status", "podIPs")]


def _addresses_of_peers(plan: Plan) -> tuple[str, ...]:
    if not (peers := _peers(plan)):
        raise Problem(f"No other pod of {plan.workload} is left to be cut off from: give `addresses`.")
    return _addresses(sorted(each["ip"] for pod in peers for each in pod["status"]["podIPs"]))


def _permit(suffix: str) -> str:
    """An ephemeral container cannot be withdrawn. It acts only if it finds this annotation at its start."""
    return f"chaosmltrain/partition-{suffix}"


def _chain(suffix: str) -> str:
    return f"mltrain-{suffix}"


def _name(suffix: str) -> str:
    return f"chaosmltrain-partition-{suffix}"


def _container(suffix: str, image: str, duration: int, addresses: Sequence[str]) -> Object:
    permit = {"fieldRef": {"fieldPath": f"metadata.annotations['{_permit(suffix)}']"}}
    return {
        "name": _name(suffix),
        "image": image,
        "command": scripts.command(scripts.PARTITION, _chain(suffix), duration, *addresses),
        "env": [{"name": "PERMIT", "valueFrom": permit}],
        "securityContext": _PRIVILEGES,
    }


def _add(cluster: Cluster, pod: Object, container: Object, dry_run: bool = False) -> TimedContainer:
    ns, name = namespace_of(pod), name_of(pod)
    advice = (
        "Only the privileged profile allows that. For the drill, an administrator can run "
        f"`kubectl label --overwrite namespace {ns} pod-security.kubernetes.io/enforce=privileged`."
    )
    patch = {"metadata": {"uid": uid_of(pod)}, "spec": {"ephemeralContainers": [container]}}
    with timed.admission_explained("the partition's container, which needs root and NET_ADMIN", advice):
        cluster.patch(PODS.path(ns, name, "ephemeralcontainers"), patch, strategic=True, dry_run=dry_run)
    return TimedContainer(cluster, ns, name, uid_of(pod), container["name"])


def _set_permit(cluster: Cluster, pod: Object, suffix: str, value: str | None) -> None:
    patch = {"metadata": {"uid": uid_of(pod), "annotations": {_permit(suffix): value}}}
    cluster.patch(PODS.path(namespace_of(pod), name_of(pod)), patch)


def _cut(
    injection: Injection, cluster: Cluster, pod: Object, container: Object, suffix: str
) -> TimedContainer:
    data = {"cluster": cluster.identity, "ns": namespace_of(pod), "pod": name_of(pod), "uid": uid_of(pod)}
    injection.record("k8s.partition", f"partitioned {name_of(pod)}", {**data, "suffix": suffix})
    _set_permit(cluster, pod, suffix, injection.run.id)
    return _add(cluster, pod, container)


def _await_drops(cuts: Sequence[TimedContainer], deadline: Deadline) -> int:
    for _ in deadline.polls("the partition to drop a packet", timed.POLL_SECONDS):
        sights = in_parallel(TimedContainer.look, cuts)
        if dropped := sum(report.evidence for seen in sights if (report := seen.report)):
            return dropped
        if all(seen.is_over for seen in sights):
            break
    raise Problem(
        f"The partition missed the training: it dropped no packet in {deadline.elapsed:.0f} s. Traffic "
        "through a Service or a second network needs `addresses`; RDMA, NVLink and TPU links cannot be cut."
    )


def heal(data: dict[str, Any], access: Access) -> str | None:
    """Returns once a container in the pod has seen that the rules are gone, or there can be none."""
    cluster, suffix = reconnect(data["cluster"], access), data["suffix"]
    cut = TimedContainer(cluster, data["ns"], data["pod"], data["uid"], _name(suffix))
    healer: TimedContainer | None = None
    for _ in Deadline(timed.RESTORE_SECONDS).polls(f"{cut.pod} to heal", timed.POLL_SECONDS):
        seen = cut.look()
        if seen.pod is None:
            return "the pod is gone"
        if dig(seen.pod, "metadata", "annotations", _permit(suffix)):
            _set_permit(cluster, seen.pod, suffix, None)
            continue
        added = dig(seen.pod, "spec", "ephemeralContainers", default=[])
        ours = [each for each in added if each["name"].partition("-undo-")[0] == cut.container]
        if objects.is_finished(seen.pod):
            return "the pod has ended"
        if not ours or seen.start_failure or seen.exit_code == scripts.UNCHANGED:
            return "it never began"
        if "healed" in seen.lines or (healer and _has_healed(healer.look())):
            return None
        # A healer that came before the rules would find nothing to remove.
        if not healer and (seen.report or seen.is_over):
            container = {
                "name": f"{cut.container}-undo-{len(ours)}",
                "image": ours[0]["image"],
                "command": scripts.command(scripts.HEAL, _chain(suffix)),
                "securityContext": _PRIVILEGES,
            }
            healer = _add(cluster, seen.pod, container)
    raise Problem(f"{cut.pod} has not confirmed within {timed.RESTORE_SECONDS} s that it is healed.")


def _has_healed(healer: Sight) -> bool:
    if why := healer.start_failure or (healer.exit_code and healer.ending):
        raise Problem(f"The container that removes the partition failed: {why}.")
    return healer.exit_code == 0 or "healed" in healer.lines
