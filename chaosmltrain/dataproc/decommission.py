"""Carry out a decommission, with its undo record a step ahead of each change.

One record covers the policy and the size, since an undo that is tried again may have to detach the policy
once more before it can resize. Its data:

    project, region, cluster, cluster_uuid, endpoints    where
    policy_uri                                           what was attached, or ""
    pool, size, yarn_nodes                               what there was
    detach, shrink                                       null until about to be sent; then its `request_id`
                                                         and, once known, its `operation`
    undo_seconds                                         how long an undo may wait
    resized                                              added by the undo, once the size is back
"""

from collections.abc import Callable
from typing import Any

from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.dataproc.api import Dataproc
from chaosmltrain.dataproc.clusters import BUSY, policy_uri, state
from chaosmltrain.dataproc.plans import Plan
from chaosmltrain.dataproc.workers import read_workers
from chaosmltrain.faults.injection import Injection
from chaosmltrain.gcp.calls import Refused, request_id
from chaosmltrain.gcp.settings import endpoint

KIND = "dataproc.decommission"


class Decommission:
    def __init__(self, api: Dataproc, injection: Injection, plan: Plan, undo_seconds: float) -> None:
        self._api, self._ledger = api, injection.run.ledger
        self._cluster, policy = plan.cluster.cluster_name, policy_uri(plan.cluster)
        self.change = injection.record(
            KIND,
            f"removed {plan.victims}" + (" and detached its autoscaling policy" if policy else ""),
            {
                "project": api.project,
                "region": api.region,
                "cluster": self._cluster,
                "cluster_uuid": plan.cluster.cluster_uuid,
                "endpoints": {name: endpoint(api.access, name) for name in ("dataproc", "compute")},
                "policy_uri": policy,
                "pool": plan.pool.name,
                "size": plan.size,
                "yarn_nodes": None,
                "detach": None,
                "shrink": None,
                "undo_seconds": undo_seconds,
            },
        )

    def _send(self, step: str, send: Callable[[str], str], **details: Any) -> str:
        data = self.change.data
        data[step] = {"request_id": request_id(), "operation": None, **details}
        try:
            self._ledger.save()
        except Problem:
            data[step] = None
            raise
        try:
            operation = data[step]["operation"] = send(data[step]["request_id"])
        except (Refused, Missing):
            data[step] = None
            raise
        self._ledger.save()
        return operation

    def detach_policy(self, deadline: Deadline) -> None:
        operation = self._send("detach", lambda request: self._api.attach(self._cluster, "", request))
        self._api.finish("detaching the autoscaling policy", operation, deadline)
        for _ in deadline.sparse_polls(f"the cluster {self._cluster} to be RUNNING again"):
            cluster = self._api.cluster(self._cluster)
            if state(cluster) not in BUSY and not policy_uri(cluster):
                return
        raise Problem(f"The autoscaling policy was not seen to be detached within {deadline.seconds:g} s.")

    def shrink(self, plan: Plan, grace: float, deadline: Deadline) -> tuple[list[str], int]:
        """Returns the names of the workers that went, once they are gone, and the pool's new size."""
        api, name, pool = self._api, self._cluster, plan.pool

        def send(request: str) -> str:
            if plan.names:
                return api.delete_workers(name, plan.cluster.cluster_uuid, pool, plan.names, request, grace)
            return api.resize(name, pool, plan.size - plan.count, request, grace)

        nodes = plan.cluster.metrics.yarn_metrics.get("yarn-nodes-active")
        self.change.data.update(size=plan.size, yarn_nodes=nodes)
        operation = self._send("shrink", send, workers=plan.names, grace_seconds=grace)
        api.finish(f"the decommission of {plan.victims}", operation, deadline)
        for _ in deadline.sparse_polls(f"{plan.victims} to be gone"):
            cluster = api.cluster(name)
            now = {worker.name: worker.id for worker in read_workers(api, cluster, pool)}
            if plan.names:  # A group may replace a named worker under its name.
                named = [worker for worker in plan.workers if worker.name in plan.names]
                gone = [each.name for each in named if each.name not in now or now[each.name] != each.id]
            else:  # Whereas a worker that merely got a new id was preempted meanwhile.
                gone = [worker.name for worker in plan.workers if worker.name not in now]
            if len(gone) >= plan.count:
                return sorted(gone), pool.size(cluster)
        raise Problem(
            f"Dataproc reported success, but only {len(gone)} of {pool.counted(plan.count)} had gone "
            f"after {deadline.seconds:g} s."
        )
