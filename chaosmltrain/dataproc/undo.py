"""Undo a decommission from its ledger record alone. `decommission` describes the record."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.dataproc.api import Dataproc
from chaosmltrain.dataproc.clusters import BUSY, POOLS, described, policy_uri, state
from chaosmltrain.dataproc.decommission import KIND
from chaosmltrain.dataproc.messages import Cluster
from chaosmltrain.dataproc.workers import read_workers, shortfall, yarn_shortfall
from chaosmltrain.gcp.calls import OperationFailed, Refused, request_id
from chaosmltrain.gcp.settings import require_endpoint

# The policy gets time of its own, since waiting for workers may have used up the rest.
_LEAST_ATTACH_SECONDS = 120
_IN_FLIGHT_SECONDS = 10


class _ClusterGone(Exception):
    pass


class _Restoration:
    def __init__(self, data: dict[str, Any], access: Access) -> None:
        self.data = data
        self.api = Dataproc(access, data["project"], data["region"])
        self.name, self.pool, self.size = data["cluster"], POOLS[data["pool"]], data["size"]
        self.policy = data["policy_uri"] if data["detach"] else ""
        self.deadline = Deadline(data["undo_seconds"])
        self.notes: list[str] = []

    def run(self) -> None:
        self._look()
        try:
            # Once the size is back, it is the autoscaler's or the owner's to change.
            if not self.data.get("resized"):
                self._end_operations()
                if self.data["shrink"]:
                    self._grow()
            if self.data["shrink"]:
                self._await_workers()
        except Problem as problem:
            # Short of workers, the cluster needs its autoscaler all the more.
            with suppress(Problem):
                if state(self._look()) == "RUNNING":
                    self._attach()
            raise Problem(f"{problem} {self._left()}") from None
        try:
            self._attach()
        except Problem as problem:
            raise Problem(f"{problem} {self._left()}") from None

    def _look(self) -> Cluster:
        try:
            cluster = self.api.cluster(self.name)
        except Missing:
            raise _ClusterGone from None
        if cluster.cluster_uuid != self.data["cluster_uuid"] or state(cluster) == "DELETING":
            raise _ClusterGone
        return cluster

    def _settled(self) -> Cluster:
        for _ in self.deadline.sparse_polls(f"the cluster {self.name} to finish its operation"):
            cluster = self._look()
            if state(cluster) == "RUNNING":
                return cluster
            if state(cluster) not in BUSY:
                cure = "start it" if state(cluster).startswith("STOP") else "repair or recreate it"
                raise Problem(f"{described(cluster)} and takes no update: only its owner can {cure}.")
        raise Problem(f"{described(cluster)} still, after {self.deadline.seconds:g} s.")

    def _end_operations(self) -> None:
        """A drain can last a day, so it is cancelled. How the operations end does not matter here."""
        shrink = self.data["shrink"]
        last = shrink or self.data["detach"]
        if not last["operation"] and self._turns_busy() and shrink:
            with suppress(Problem):
                shrink["operation"] = self._find_operation(shrink)
        if operation := last["operation"]:
            # Google deletes old operations, and the cluster's state is checked either way.
            with suppress(Missing, Refused, OperationFailed):
                if not self.api.progress(operation).done:
                    if shrink and shrink["grace_seconds"]:
                        with suppress(Problem):
                            self.api.cancel(operation)
                    self.api.finish(f"the operation on {self.name}", operation, self.deadline)
        self._settled()

    def _turns_busy(self) -> bool:
        """A request that got no reply may still be on its way."""
        moment = Deadline(min(_IN_FLIGHT_SECONDS, self.deadline.remaining / 2))
        looks = moment.sparse_polls("a request that may still arrive")
        return any(state(self._look()) in BUSY for _ in looks)

    def _find_operation(self, shrink: dict[str, Any]) -> str:
        """A repeated request id returns its operation. If it never arrived, the busy cluster refuses this."""
        request = shrink["request_id"]
        if names := shrink["workers"]:
            identity, grace = self.data["cluster_uuid"], shrink["grace_seconds"]
            return self.api.delete_workers(self.name, identity, self.pool, names, request, grace)
        return self.api.resize(self.name, self.pool, self.size, request)

    def _apply(self, what: str, send: Callable[[str], str]) -> Cluster:
        self.api.finish(what, send(request_id()), self.deadline)
        return self._settled()

    def _grow(self) -> None:
        cluster = self._settled()
        if self.pool.size(cluster) >= self.size:
            self.data["resized"] = True
            return
        if attached := policy_uri(cluster):
            if attached != self.policy:
                self.notes.append("the size is left to the autoscaling policy that was attached since")
                return
            self._apply("detaching the autoscaling policy", lambda id_: self.api.attach(self.name, "", id_))
        what = f"the return to {self.pool.counted(self.size)}"
        cluster = self._apply(what, lambda id_: self.api.resize(self.name, self.pool, self.size, id_))
        if self.pool.size(cluster) < self.size:
            raise Problem(f"Dataproc reported success for {what}, but added fewer.")
        self.data["resized"] = True

    def _await_workers(self) -> None:
        """The operation ends before the group has made its VMs, and they join YARN later still."""
        for _ in self.deadline.sparse_polls(f"the workers of {self.name} to run and join YARN"):
            cluster = self._look()
            wanted = min(self.size, self.pool.size(cluster))
            nodes = min(self.data["yarn_nodes"] or 0, sum(pool.size(cluster) for pool in POOLS.values()))
            lacking = shortfall(self.pool, read_workers(self.api, cluster, self.pool), wanted)
            if not (lacking := lacking or yarn_shortfall(cluster, nodes)):
                self.notes.append(f"{self.pool.counted(wanted)} running")
                return
        raise Problem(f"The workers were not back after {self.deadline.seconds:g} s: {lacking}.")

    def _attach(self) -> None:
        if not self.policy:
            return
        if attached := policy_uri(self._look()):
            if attached != self.policy:
                self.notes.append("another autoscaling policy was attached since, and stays")
            return
        self.deadline = Deadline(max(self.deadline.remaining, _LEAST_ATTACH_SECONDS))
        self._settled()
        operation = self.api.attach(self.name, self.policy, request_id())
        self.api.finish("attaching the autoscaling policy", operation, self.deadline)
        # Not `_settled`: the autoscaler may begin a long operation of its own at once.
        if not policy_uri(self._look()):
            raise Problem("Dataproc reported success, but the autoscaling policy is not attached.")
        self.notes.append("the autoscaling policy is attached again")

    def _left(self) -> str:
        try:
            cluster = self._look()
        except Problem:
            policy = f" and the autoscaling policy {self.policy}" if self.policy else ""
            return f"The cluster {self.name} should have {self.pool.counted(self.size)}{policy}."
        left = f"The cluster is set to {self.pool.counted(self.pool.size(cluster))} and had {self.size}"
        if self.policy:
            attached = "attached" if policy_uri(cluster) == self.policy else "detached"
            left += f"; its autoscaling policy {self.policy} is {attached}"
        return f"{left}."


def restore_cluster(data: dict[str, Any], access: Access) -> str | None:
    if not data["detach"] and not data["shrink"]:
        return "nothing had been changed"
    for service in ("dataproc", "compute"):
        require_endpoint(access, service, data["endpoints"][service])
    restoration = _Restoration(data, access)
    try:
        restoration.run()
    except _ClusterGone:
        return "the cluster has since been deleted"
    return "; ".join(restoration.notes) or None


UNDO = {KIND: restore_cluster}
