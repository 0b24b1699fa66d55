"""Probes on a Dataproc cluster, job or autoscaling policy.

`project_id` and `region` default to the configuration's `gcp_project_id` and `gcp_region`.
"""

from chaosmltrain.activity.arguments import Location, Names, Seconds, Whole, require_among
from chaosmltrain.activity.messages import Problem, capitalised, counted
from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS, Result, Status, result
from chaosmltrain.activity.waiting import Deadline, await_result
from chaosmltrain.dataproc import clusters, jobs, policies
from chaosmltrain.dataproc.api import Dataproc
from chaosmltrain.dataproc.clusters import state_name
from chaosmltrain.dataproc.decommission import KIND
from chaosmltrain.dataproc.health import WORKING, judge_cluster
from chaosmltrain.dataproc.workers import read_workers
from chaosmltrain.runs.activities import probe
from chaosmltrain.runs.run import Context

__all__ = ["autoscaling_policy", "cluster_health", "job_health"]


@probe
def cluster_health(
    context: Context,
    cluster: str,
    *,
    min_workers: Whole | None = None,
    timeout: Seconds = 0,
    project_id: str | None = None,
    region: str | None = None,
) -> Result:
    """Is the cluster running, with all its workers up and in YARN? It waits up to `timeout` for that.

    The target is the cluster's own size or, with `min_workers`, so many workers of both kinds together: use
    that to wait for an autoscaler. It also waits for workers that a fault of this run gives back after its
    `duration`. An unhealthy YARN node or a missing HDFS block fails it.

    Returns `state`, `primary_workers` and `secondary_workers` (those running), `primary_target`,
    `secondary_target`, `policy`, `yarn` and `hdfs` (Dataproc's figures, by its names) and `seconds_waited`.
    """
    api, deadline = Dataproc(context.access, project_id, region), Deadline(timeout)

    def look() -> Result:
        # Before the look, so that a change that is undone meanwhile is not judged by its lowered target.
        # A fault that missed gives its workers back at once.
        due = {f.number for f in context.run.faults if f.duration is not None or f.hit is False}
        pending = [change for change in context.run.pending if change.kind == KIND and change.fault in due]
        found = api.cluster(cluster)
        clusters.require_virtual_machines(found)
        held = [change for change in pending if change.data["cluster_uuid"] == found.cluster_uuid]
        pools = clusters.POOLS.values() if clusters.state(found) in WORKING else ()
        workers = {pool: read_workers(api, found, pool) for pool in pools}
        return judge_cluster(found, workers, min_workers, held)

    verdict = await_result(look, timeout, lambda found: found["state"] not in (*WORKING, *clusters.BUSY))
    return {**verdict, "seconds_waited": deadline.elapsed}


@probe
def job_health(
    context: Context,
    job: str,
    *,
    max_restarts: Whole | None = None,
    timeout: Seconds = 0,
    project_id: str | None = None,
    region: str | None = None,
) -> Result:
    """Is the job running, or done? It waits up to `timeout` for one that is queued or between attempts.

    `max_restarts` limits how often its driver may have failed since the job was submitted. A running job
    does not prove that training advances: pair this with `loss_continuity`.

    Returns `state`, `cluster`, `restarts`, `restarts_left`, `seconds_running`, `applications` (the `name`
    and `state` of each in YARN) and `log` (the driver's output, for the training probes).
    """
    api = Dataproc(context.access, project_id, region)
    for _ in Deadline(timeout).sparse_polls(f"the job {job} to run"):
        found = api.job(job)
        phase, clause = jobs.phase(found)
        if phase != "waiting":
            break
    restarts = jobs.restarts(found)
    status: Status = PASS if phase in ("running", "succeeded") else FAIL
    if phase == "waiting" and state_name(found.status.substate) == "STALE_STATUS":
        status = INCONCLUSIVE
    clause += f", after {counted(restarts, 'failed attempt')}" if restarts else ""
    if max_restarts is not None and restarts > max_restarts:
        status, clause = FAIL, f"{clause}, which is over the limit of {max_restarts}"
    return result(
        status,
        f"{capitalised(clause)}.",
        state=jobs.state(found),
        cluster=found.placement.cluster_name,
        restarts=restarts,
        restarts_left=jobs.restarts_left(found),
        seconds_running=jobs.seconds_running(found),
        applications=[
            {"name": each.name, "state": state_name(each.state)} for each in found.yarn_applications
        ],
        log=f"dataproc://{api.project}/{api.region}/{job}",
    )


@probe
def autoscaling_policy(
    context: Context,
    cluster: str | None = None,
    *,
    policy: str | None = None,
    policy_file: Location | None = None,
    job: str | None = None,
    job_duration: Seconds | None = None,
    allow: Names = (),
    project_id: str | None = None,
    region: str | None = None,
) -> Result:
    """Does the autoscaling policy have settings that hurt training?

    It judges the policy attached to `cluster`, or `policy` (an id or a full name), or `policy_file` (YAML
    or JSON, before it is imported). The checks are "no_graceful_timeout", "timeout_shorter_than_job",
    "primaries_scale", "cooldown_out_of_range" and "efm_conflict", which needs `cluster`. The job's length is
    `job_duration`, or else how long `job` has run so far. `allow` lists checks whose findings you accept.

    Returns `policy`, `findings` (each with `check`, `reason` and `allowed`), `graceful_timeout_seconds`,
    `cooldown_seconds`, `job_seconds` and `efm` (whether the cluster uses Enhanced Flexibility Mode).
    """
    require_among("allow", allow, policies.CHECKS)
    if (policy and policy_file) or not (cluster or policy or policy_file):
        raise Problem("Give `cluster`, or one of `policy` and `policy_file`.")

    def api() -> Dataproc:
        return Dataproc(context.access, project_id, region)

    found = api().cluster(cluster) if cluster else None
    efm = None if found is None else clusters.uses_efm(found)
    if job_duration is None and job:
        job_duration = jobs.seconds_running(api().job(job))
    if policy_file:
        settings = policies.from_file(policy_file)
    elif name := policy or (found is not None and clusters.policy_uri(found)):
        settings = policies.from_message(api().policy(name))
    else:
        blank = dict.fromkeys(("policy", "graceful_timeout_seconds", "cooldown_seconds"))
        reason = f"The cluster {cluster} has no autoscaling policy to judge."
        return result(INCONCLUSIVE, reason, findings=[], job_seconds=job_duration, efm=efm, **blank)
    return policies.judge_policy(settings, efm, job_duration, allow)
