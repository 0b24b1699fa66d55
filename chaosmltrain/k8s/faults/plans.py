"""From a target to the pods and nodes that a fault would take. Planning only reads."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from chaosmltrain.activity.arguments import share_of
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import counted, listed
from chaosmltrain.k8s.client.api import NODES, Cluster, in_parallel
from chaosmltrain.k8s.client.objects import (
    Object,
    controller_of,
    full_name,
    is_running,
    name_of,
    node_of,
    uid_of,
    uses_accelerator,
)
from chaosmltrain.k8s.faults import guards
from chaosmltrain.k8s.faults.guards import Limits, Occupants
from chaosmltrain.k8s.workloads.finding import Workload, find_workload, owner_names
from chaosmltrain.k8s.workloads.kinds.model import Loss
from chaosmltrain.k8s.workloads.nodes import is_cordoned, is_node_ready, list_nodes, pods_on, slice_note

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
# How many nodes of a pool are looked into, beyond those wanted, for one that seems to train.
_POOL_SAMPLE = 16


@dataclass(frozen=True)
class Target:
    """Checked arguments. `count` and `percent` are of nodes for `plan_nodes`, and of pods for `plan_pods`."""

    workload: str | None = None
    ns: str = "default"
    label_selector: str | None = None
    node_selector: str | None = None
    role: str | None = None
    rank: int | None = None
    count: int | None = None
    percent: float | None = None
    seed: int | None = None

    def share_of(self, available: int) -> int:
        if self.count is not None and self.percent is not None:
            raise Problem("Give either `count` or `percent`, not both.")
        return self.count or share_of(available, self.percent or 0)

    def shuffled(self, items: Sequence[Object]) -> list[Object]:
        return random.Random(self.seed).sample(sorted(items, key=name_of), len(items))


@dataclass(frozen=True)
class Plan:
    cluster: Cluster
    limits: Limits
    # None if the target is nodes alone.
    workload: Workload | None
    # All the workload's pods that have not finished.
    members: list[Object]
    # The nodes to take away. None of them for a fault on pods.
    nodes: list[Object]
    # The pods to remove, the workload's or not.
    pods: list[Object]
    left_alone: dict[str, str] = field(default_factory=dict)

    @property
    def node_names(self) -> list[str]:
        return sorted(set(map(name_of, self.nodes)) or set(map(node_of, self.pods)))

    def workers(self, pods: Sequence[Object] | None = None) -> list[Object]:
        """The workload's running pods among `pods`, by default those to remove."""
        own = set(map(uid_of, self.members))
        return [
            pod for pod in (self.pods if pods is None else pods) if uid_of(pod) in own and is_running(pod)
        ]

    def hit(self, removed: Sequence[Object]) -> bool | None:
        """Did removing these pods touch the training? Unknown without a workload, unless none was running."""
        if self.workload:
            return bool(self.workers(removed))
        return None if any(map(is_running, removed)) else False

    def refusal(self, node: Object, occupants: Occupants) -> str | None:
        own = set(map(uid_of, self.members)) if self.workload else None
        return guards.node_refusal(node, occupants, own, self.limits)

    @property
    def notes(self) -> list[str]:
        cordoned = [f"{name_of(n)} was cordoned already, and stays so." for n in self.nodes if is_cordoned(n)]
        return [*filter(None, map(slice_note, self.nodes)), *cordoned]

    def summary(self, removed: Sequence[Object] | None = None) -> dict[str, Any]:
        """The keys that every fault on Kubernetes returns."""
        return {
            "nodes": self.node_names,
            "pods": sorted(map(full_name, self.pods if removed is None else removed)),
            "workers": sorted(map(full_name, self.workers(removed))),
            "left_alone": self.left_alone,
            "notes": self.notes,
        }


def plan_pods(cluster: Cluster, target: Target, limits: Limits) -> Plan:
    """Choose running pods of the workload, wherever they are, for a plain delete."""
    workload, members, matching = _resolve(cluster, target)
    matching = [pod for pod in matching if not guards.is_runner(pod)]
    wanted = target.share_of(len(matching))
    if wanted > len(matching):
        raise Problem(f"Cannot take {counted(wanted, 'pod')}: {len(matching)} of {workload} match.")
    pods = target.shuffled(matching)[:wanted]
    guards.require_within_cap(len(set(map(node_of, pods))), limits)
    if refusal := guards.ownerless_refusal([pod for pod in pods if not controller_of(pod)], limits):
        raise Problem(f"Refusing to start: {refusal}.")
    guards.require_restart_left(cluster, workload, members, Loss(pods, disruption=False), limits)
    return Plan(cluster, limits, workload, members, [], pods)


def plan_nodes(cluster: Cluster, target: Target, limits: Limits) -> Plan:
    """Choose nodes under the workload, or by `node_selector` alone, passing over the protected ones."""
    workload, members, candidates = _candidates(cluster, target)
    refusals = [refusal for node in candidates if (refusal := guards.spot_refusal(node, limits))]
    candidates = target.shuffled([node for node in candidates if not guards.spot_refusal(node, limits)])
    wanted = target.share_of(len(candidates))
    guards.require_within_cap(wanted, limits)

    own = set(map(uid_of, members)) if workload else None
    usable: list[tuple[Object, Occupants]] = []
    while candidates and len(usable) < wanted:
        size = wanted - len(usable) + (0 if workload else _POOL_SAMPLE)
        batch, candidates = candidates[:size], candidates[size:]
        for node, occupants in filter(
            None, in_parallel(lambda node: _look_into(cluster, node, members), batch)
        ):
            if not is_node_ready(node):
                refusals.append(f"{name_of(node)} is not Ready")
            elif refusal := guards.node_refusal(node, occupants, own, limits):
                refusals.append(refusal)
            elif not any(map(is_running, occupants.to_remove)):
                refusals.append(f"{name_of(node)} runs no pod that a drain would remove")
            else:
                usable.append((node, occupants))
    if len(usable) < wanted:
        why = listed(sorted(refusals), "; ") or "no more match"
        raise Problem(
            f"Refusing to start: {len(usable)} of the {counted(wanted, 'node')} wanted can be taken: {why}."
        )
    if not workload:
        usable.sort(key=lambda found: _likeness_to_training(found[1]), reverse=True)
    return _plan(cluster, limits, workload, members, usable[:wanted])


def plan_stress(cluster: Cluster, target: Target, limits: Limits, may_kill: bool) -> Plan:
    """Choose nodes under the workload, for a fault that leaves their pods in place."""
    if not (target.workload or target.label_selector):
        raise Problem(
            "Name the training with `workload` or `label_selector`: `node_selector` only narrows it."
        )
    ownerless = limits.allow_ownerless or not may_kill
    plan = plan_nodes(cluster, target, replace(limits, allow_no_restart=True, allow_ownerless=ownerless))
    if may_kill:
        loss = Loss(plan.pods, disruption=False)
        guards.require_restart_left(cluster, plan.workload, plan.members, loss, limits)
    return plan


def plan_given_nodes(cluster: Cluster, nodes: Sequence[Object], target: Target, limits: Limits) -> Plan:
    """The plan for losing exactly these nodes, as when another system picks among them. `max_nodes` is the
    caller's to check; every other rule refuses."""
    named = target.workload or target.label_selector
    workload, members, _ = _resolve(cluster, target) if named else (None, [], [])
    found = list(filter(None, in_parallel(lambda node: _look_into(cluster, node, members), nodes)))
    own = set(map(uid_of, members)) if workload else None
    if refusals := list(filter(None, (guards.node_refusal(*each, own, limits) for each in found))):
        raise Problem(f"Refusing to start: {listed(refusals, '; ')}.")
    return _plan(cluster, limits, workload, members, found)


def _plan(
    cluster: Cluster,
    limits: Limits,
    workload: Workload | None,
    members: list[Object],
    chosen: list[tuple[Object, Occupants]],
) -> Plan:
    pods = [pod for _, occupants in chosen for pod in occupants.to_remove]
    guards.require_restart_left(cluster, workload, members, Loss(pods, disruption=True), limits)
    left_alone = {name: why for _, occupants in chosen for name, why in occupants.left_alone.items()}
    return Plan(cluster, limits, workload, members, [node for node, _ in chosen], pods, left_alone)


def _resolve(cluster: Cluster, target: Target) -> tuple[Workload, list[Object], list[Object]]:
    """The workload, its unfinished pods, and the running ones among them that the target means."""
    workload = find_workload(cluster, target.ns, target.workload, target.label_selector)
    members = workload.pods(_UNFINISHED)
    running = [pod for pod in members if is_running(pod)]
    if not running:
        state = f", and its phase is {workload.state.phase}" if workload.state.phase != "running" else ""
        raise Problem(f"No pod of {workload} is running in {target.ns}{state}.")
    matching = [pod for pod in workload.narrow(members, target.role, target.rank) if is_running(pod)]
    if not matching:
        asked = [
            f"{key} {value}"
            for key, value in (("role", target.role), ("rank", target.rank))
            if value is not None
        ]
        places = sorted(
            {(workload.rank(p) is None, workload.rank(p), workload.place(p).role) for p in running}
        )
        there = listed(f"{role} ({'no rank' if none else f'rank {rank}'})" for none, rank, role in places)
        raise Problem(f"No running pod of {workload} has {' and '.join(asked)}. It has: {there}.")
    return workload, members, matching


def _candidates(cluster: Cluster, target: Target) -> tuple[Workload | None, list[Object], list[Object]]:
    """The workload, its pods, and the metadata of the nodes that the target means."""
    if target.node_selector and not (target.workload or target.label_selector):
        if target.role is not None or target.rank is not None:
            raise Problem("`role` and `rank` need `workload` or `label_selector`.")
        nodes = list_nodes(cluster, target.node_selector, metadata_only=True)
        if not nodes:
            raise Problem(f"No node has the labels {target.node_selector}.")
        return None, [], nodes
    workload, members, matching = _resolve(cluster, target)
    hosts = set(map(node_of, matching))
    nodes = [n for n in list_nodes(cluster, target.node_selector, metadata_only=True) if name_of(n) in hosts]
    if not nodes:
        lack = f"has the labels {target.node_selector}" if target.node_selector else "exists any more"
        raise Problem(f"None of the nodes under {workload} ({listed(sorted(hosts))}) {lack}.")
    return workload, members, nodes


def _look_into(cluster: Cluster, node: Object, members: list[Object]) -> tuple[Object, Occupants] | None:
    whole = cluster.get(NODES.path(name=name_of(node)))
    # The cache may trail what is known of the workload. A drain lists again, exactly, after the cordon.
    own = [pod for pod in members if node_of(pod) == name_of(node)]
    pods = list({uid_of(pod): pod for pod in (*pods_on(cluster, name_of(node), cached=True), *own)}.values())
    return (whole, guards.sort_occupants(cluster, pods)) if whole else None


def _likeness_to_training(occupants: Occupants) -> tuple[bool, bool]:
    running = [pod for pod in occupants.to_remove if is_running(pod)]
    return any(map(uses_accelerator, running)), any(map(owner_names, running))
