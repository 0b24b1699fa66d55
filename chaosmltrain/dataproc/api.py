"""The calls to Dataproc in one project and region."""

from __future__ import annotations

import re
import uuid
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.dataproc.clusters import Pool
from chaosmltrain.gcp import settings
from chaosmltrain.gcp.calls import ONCE, TIMEOUT_SECONDS, Refused, call
from chaosmltrain.gcp.clients import base_url, client, session
from chaosmltrain.gcp.operations import Progress, await_operation

if TYPE_CHECKING:
    from google.cloud.dataproc_v1 import AutoscalingPolicy, Cluster, Job


_JOB_ID = re.compile(r"[-\w]{1,100}", re.ASCII)
_POLICY = re.compile(
    r"(?:(?:https://[^/]+/(?:\w+/)*?)?projects/([-\w.:]+)/(?:regions|locations)/([-\w]+)/autoscalingPolicies/)?"
    r"([-\w]{3,50})",
    re.ASCII,
)


class Dataproc:
    def __init__(self, access: Access, project_id: str | None = None, region: str | None = None) -> None:
        self.access = access
        self.project = settings.project(access, project_id)
        self.region = settings.region(access, region)
        self._where = {"project_id": self.project, "region": self.region}

    def _client(self, kind: str) -> Any:
        from google.cloud import dataproc_v1

        return client(getattr(dataproc_v1, f"{kind}Client"), "dataproc", self.access, self.region)

    def _rest(self, method: str, path: str, body: Any = None) -> Any:
        from google.api_core.exceptions import from_http_response

        url = f"{base_url(self.access, 'dataproc', self.region)}/v1/{path}"
        with session(self.access, "dataproc") as http:
            reply = http.request(method, url, json=body, timeout=TIMEOUT_SECONDS)
        if not reply.ok:
            raise from_http_response(reply)  # type: ignore[no-untyped-call]
        return reply.json()

    def _read(self, what: str) -> str:
        return f"read the {what} in {self.project}/{self.region}"

    def cluster(self, name: str) -> Cluster:
        request = {**self._where, "cluster_name": settings.resource_name("cluster", name)}
        get = self._client("ClusterController").get_cluster
        found: Cluster = call(
            self._read(f"cluster {name}"), lambda: get(request, **ONCE), "dataproc.clusters.get"
        )
        return found

    def job(self, job_id: str) -> Job:
        if not _JOB_ID.fullmatch(job_id):
            raise Problem(f"`job` must be a job id of letters, digits, `_` and `-`, not {job_id[:120]!r}.")
        get = self._client("JobController").get_job
        request = {**self._where, "job_id": job_id}
        found: Job = call(self._read(f"job {job_id}"), lambda: get(request, **ONCE), "dataproc.jobs.get")
        return found

    def _policy_path(self, policy: str) -> str:
        if not (parts := _POLICY.fullmatch(policy)):
            raise Problem(f"`policy` must be an autoscaling policy's id or full name, not {policy[:200]!r}.")
        project, region = parts[1] or self.project, parts[2] or self.region
        return f"projects/{project}/regions/{region}/autoscalingPolicies/{parts[3]}"

    def policy(self, policy: str) -> AutoscalingPolicy:
        path, get = self._policy_path(policy), self._client("AutoscalingPolicyService").get_autoscaling_policy
        found: AutoscalingPolicy = call(
            self._read(f"autoscaling policy {path.rpartition('/')[2]}"),
            lambda: get(name=path, **ONCE),
            "dataproc.autoscalingPolicies.get",
        )
        return found

    def require_policy_use(self, policy: str) -> None:
        """Detaching a policy takes less permission than attaching it, so ask before it is too late."""
        needed = "dataproc.autoscalingPolicies.use"
        granted = [needed]
        with suppress(Problem):  # The question is only a precaution.
            path, asked = f"{self._policy_path(policy)}:testIamPermissions", {"permissions": [needed]}
            reply = call("test a permission", lambda: self._rest("POST", path, asked), needed)
            granted = reply.get("permissions", [])
        if needed not in granted:
            raise Problem(
                f"The autoscaling policy {policy.rpartition('/')[2]} could not be attached again after the "
                f"fault: that needs {needed}."
            )

    def resize(self, cluster: str, pool: Pool, size: int, request_id: str, grace: float = 0) -> str:
        """Like the other changes, returns the name of its operation."""
        return self._update(
            f"resize the cluster {cluster}",
            cluster,
            (pool.field, "num_instances", size),
            {"request_id": request_id, "graceful_decommission_timeout": timedelta(seconds=grace)},
        )

    def attach(self, cluster: str, policy_uri: str, request_id: str) -> str:
        """An empty `policy_uri` detaches."""
        return self._update(
            f"{'attach' if policy_uri else 'detach'} the autoscaling policy of the cluster {cluster}",
            cluster,
            ("autoscaling_config", "policy_uri", policy_uri),
            {"request_id": request_id},
            " and dataproc.autoscalingPolicies.use" if policy_uri else "",
        )

    def _update(
        self, what: str, cluster: str, setting: tuple[str, str, Any], options: dict[str, Any], also: str = ""
    ) -> str:
        section, key, value = setting
        request = {
            **self._where,
            **{name: option for name, option in options.items() if option},
            "cluster_name": cluster,
            "cluster": {"config": {section: {key: value}}},
            "update_mask": {"paths": [f"config.{section}.{key}"]},
        }
        update = self._client("ClusterController").update_cluster
        future = call(what, lambda: update(request, **ONCE), f"dataproc.clusters.update{also}")
        return str(future.operation.name)

    def delete_workers(
        self, cluster: str, identity: str, pool: Pool, names: list[str], request_id: str, grace: float
    ) -> str:
        """The client lacks this method."""
        body = {
            "clusterUuid": identity,
            "requestId": request_id,
            "gracefulDecommissionTimeout": f"{grace:.3f}s",
            "nodePools": [{"id": pool.repair_id, "instanceNames": names, "repairAction": "DELETE"}],
        }
        path = f"projects/{self.project}/regions/{self.region}/clusters/{cluster}:repair"
        what = f"remove named workers of the cluster {cluster}"
        return str(call(what, lambda: self._rest("POST", path, body), "dataproc.clusters.update")["name"])

    def progress(self, operation: str) -> Progress:
        # Not the client's method, which fails on any field of the finished cluster that is newer than it.
        what = f"follow the operation {operation.rpartition('/')[2]}"
        found = call(what, lambda: self._rest("GET", operation), "dataproc.operations.get")
        error, status = found.get("error"), found.get("metadata", {}).get("status", {})
        failure = None if error is None else error.get("message") or f"error code {error.get('code')}"
        if not failure and status.get("innerState") == "CANCELLED":
            failure = "it was cancelled"
        return Progress(bool(found.get("done")), failure, status.get("details", ""))

    def require_operations(self) -> None:
        """No call tests this permission, but without it even an unknown operation is denied, not missing."""
        try:
            self.progress(f"projects/{self.project}/regions/{self.region}/operations/{uuid.UUID(int=0)}")
        except Problem as problem:
            if isinstance(problem, Refused) and problem.code == 403:
                raise Problem(
                    "Cannot follow a change to the cluster: "
                    "permission was denied; this needs dataproc.operations.get."
                ) from None

    def finish(self, what: str, operation: str, deadline: Deadline) -> None:
        await_operation(what, lambda: self.progress(operation), deadline)

    def cancel(self, operation: str) -> None:
        call(
            "cancel the decommission",
            lambda: self._rest("POST", f"{operation}:cancel"),
            "dataproc.operations.cancel",
        )
