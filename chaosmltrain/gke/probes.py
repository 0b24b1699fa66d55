"""Probes on the GKE cluster that the configuration names."""

from chaosmltrain.activity.arguments import Names, Seconds, Whole, require_among
from chaosmltrain.activity.results import Result
from chaosmltrain.activity.waiting import await_result
from chaosmltrain.gcp.gke_access import get_cluster
from chaosmltrain.gke import diagnostics
from chaosmltrain.gke.health import judge_pool, machine_troubles
from chaosmltrain.gke.pools import PoolApi, named_cluster
from chaosmltrain.gke.preemption import preempted_boots
from chaosmltrain.k8s.client.connection import connect
from chaosmltrain.k8s.client.names import Namespace, WorkloadName
from chaosmltrain.k8s.workloads.finding import find_workload
from chaosmltrain.runs.activities import probe
from chaosmltrain.runs.run import Context

__all__ = ["ml_diagnostics_ready", "node_pool_health"]


@probe
def node_pool_health(
    context: Context, node_pool: str, min_ready: Whole | None = None, timeout: Seconds = 0
) -> Result:
    """Is the pool running, with all its nodes able to take pods? Waits up to `timeout` for that.

    `min_ready` accepts so many nodes; without it an empty pool fails. A node counts if its VM runs and it is
    Ready and not cordoned. One that this run preempted counts only once it has been replaced.

    Returns `state`, `target_size`, `sizes` (by zone), `nodes_ready`, `nodes_spot`, `not_ready` (why, by node)
    and `autoscaling` (its settings, or null).
    """
    run, access = context
    api, cluster = PoolApi(access, named_cluster(access), node_pool), connect(access)

    def look() -> Result:
        pool = api.read()
        return judge_pool(pool, machine_troubles(cluster, pool, preempted_boots(run)), min_ready)

    return await_result(look, timeout)


@probe
def ml_diagnostics_ready(
    context: Context,
    workload: WorkloadName,
    ns: Namespace = "default",
    timeout: Seconds = 60,
    *,
    allow: Names = (),
    cert_manager_ns: Namespace = "cert-manager",
) -> Result:
    """Can ML Diagnostics profile this workload? Waits up to `timeout` for that.

    A managed set-up must have a recent enough "version". One made by hand needs a ready "cert_manager", in
    `cert_manager_ns`, "injection_webhook" and "connection_operator". The workload must be of a "kind" that
    the webhook serves, it or its namespace must have the "label", and each of its pods must have been
    "injected". `allow` lists the checks whose findings you accept. Until the workload runs with all its pods,
    the result is inconclusive.

    Returns `mode` ("managed" or "manual"), `version`, `labelled` ("workload", "namespace" or null), `phase`,
    `pods_injected`, `not_injected` (pod names) and `findings` (each with `check`, `reason` and `allowed`).
    """
    require_among("allow", allow, diagnostics.CHECKS)
    access = context.access
    gke, cluster = get_cluster(named_cluster(access), access), connect(access)
    found = find_workload(cluster, ns, workload)

    def look() -> Result:
        now, installed = found.reread(), diagnostics.read_installation(gke, cluster, cert_manager_ns)
        return diagnostics.judge_diagnostics(installed, now, now.pods(), diagnostics.find_label(now), allow)

    return await_result(look, timeout, diagnostics.is_final)
