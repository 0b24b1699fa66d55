"""Job, JobSet and TrainJob."""

from collections.abc import Sequence
from dataclasses import replace

from chaosmltrain.activity.messages import counted
from chaosmltrain.k8s.client.api import Resource
from chaosmltrain.k8s.client.names import selector_text
from chaosmltrain.k8s.client.objects import Object, container_restarts, dig, is_finished, labels_of, number_in
from chaosmltrain.k8s.workloads.kinds.model import Group, Kind, Loss, Place, Restarts, by_conditions

_INDEX = "batch.kubernetes.io/job-completion-index"
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
_DEFAULT_BACKOFF_LIMIT = 6
_SIGNAL_EXIT_CODES = (137, 143)
_HARM = {"Ignore": 0, "Count": 1, "FailIndex": 2, "FailJob": 3}


def job_width(job: Object) -> int:
    parallelism: int = dig(job, "spec", "parallelism", default=1)
    return min(parallelism, int(dig(job, "spec", "completions", default=parallelism)))


def _job_groups(job: Object) -> list[Group]:
    width = job_width(job)
    to_do = dig(job, "spec", "completions", default=width) - dig(job, "status", "succeeded", default=0)
    return [Group("worker", width, min(width, to_do), ("spec", "template"))]


def job_restarts(job: Object, pods: Sequence[Object]) -> Restarts:
    live = [pod for pod in pods if not is_finished(pod)]
    if (per_index := dig(job, "spec", "backoffLimitPerIndex")) is not None:
        used = max((number_in(pod, _INDEX_FAILURES) or 0 for pod in live), default=0)
        return Restarts(used, max(0, per_index - used))
    # The controller holds failed pods and restarted containers against the limit separately.
    used = max(dig(job, "status", "failed", default=0), sum(map(container_restarts, live)))
    return Restarts(used, max(0, dig(job, "spec", "backoffLimit", default=_DEFAULT_BACKOFF_LIMIT) - used))


def failure_action(job: Object, disruption: bool) -> str:
    """What a Job's `podFailurePolicy` does about a pod that a signal ended: the worse, over the signals."""
    actions = (action_on_exit(job, disruption, code) for code in _SIGNAL_EXIT_CODES)
    return max(actions, key=lambda action: _HARM.get(action, len(_HARM)))


def is_about_disruption(rule: Object) -> bool:
    return any(
        (each.get("type"), each.get("status", "True")) == ("DisruptionTarget", "True")
        for each in rule.get("onPodConditions") or []
    )


def action_on_exit(job: Object, disruption: bool, code: int) -> str:
    """The first rule that matches decides."""
    for rule in dig(job, "spec", "podFailurePolicy", "rules", default=[]):
        named = code in dig(rule, "onExitCodes", "values", default=[])
        disrupted = disruption and is_about_disruption(rule)
        if disrupted or dig(rule, "onExitCodes", "operator") == ("In" if named else "NotIn"):
            return str(rule["action"])
    return "Count"


def _job_fatal(job: Object, restarts: Restarts, loss: Loss) -> str | None:
    action = failure_action(job, loss.disruption)
    if action in ("FailJob", "FailIndex"):
        return f"its podFailurePolicy answers this loss with {action}"
    per_index = dig(job, "spec", "backoffLimitPerIndex") is not None
    if action == "Ignore" and restarts.left == 0 and job_width(job) > len(loss.pods):
        # They carry no mark of a disruption.
        return "it has no restart left for the surviving ranks, which usually crash when a peer is lost"
    if action == "Ignore" or restarts.left is None or restarts.left >= (1 if per_index else len(loss.pods)):
        return None
    limit = "backoffLimitPerIndex" if per_index else "backoffLimit"
    return (
        f"its {limit} leaves {counted(restarts.left, 'restart')}, and no podFailurePolicy ignores this loss"
    )


def _replicated_jobs(jobset: Object) -> dict[str, Object]:
    return {job["name"]: job for job in dig(jobset, "spec", "replicatedJobs", default=[])}


def _jobset_groups(jobset: Object) -> list[Group]:
    in_order = dig(jobset, "spec", "startupPolicy", "startupPolicyOrder") == "InOrder"
    groups = []
    for index, (role, job) in enumerate(_replicated_jobs(jobset).items()):
        size = job.get("replicas", 1) * job_width(job["template"])
        # A later stage may rightly have no pod yet, and an earlier one none any more.
        staged = in_order or job.get("dependsOn") or role.endswith("initializer")
        at = ("spec", "replicatedJobs", index, "template", "spec", "template")
        groups.append(Group(role, size, 0 if staged else size, at))
    # Kubeflow's initializers only fetch data, so rank 0 is not among them.
    return sorted(groups, key=lambda group: group.role.endswith("initializer"))


def _jobset_place(jobset: Object, pod: Object) -> Place:
    role = labels_of(pod).get(_REPLICATED_JOB, "")
    width = job_width(dig(_replicated_jobs(jobset), role, "template", default={}))
    job, index = number_in(pod, "jobset.sigs.k8s.io/job-index"), number_in(pod, _INDEX)
    return Place(role, None if job is None or (index is None and width > 1) else job * width + (index or 0))


def _jobset_restarts(jobset: Object, pods: Sequence[Object]) -> Restarts:
    used = dig(jobset, "status", "restarts", default=0)
    # Only rules can make a restart free, and releases without rules keep no second count.
    policy = dig(jobset, "spec", "failurePolicy", default={})
    charged = dig(jobset, "status", "restartsCountTowardsMax", default=0 if policy.get("rules") else used)
    return Restarts(used, max(0, policy.get("maxRestarts", 0) - charged))


def jobset_action(jobset: Object, role: str, by_policy: bool) -> str:
    """What a JobSet does when a Job of this role fails, by its `podFailurePolicy` or else by its limit."""
    reason = "PodFailurePolicy" if by_policy else "BackoffLimitExceeded"
    actions = (
        rule["action"]
        for rule in dig(jobset, "spec", "failurePolicy", "rules", default=[])
        if role in (rule.get("targetReplicatedJobs") or [role])
        and reason in (rule.get("onJobFailureReasons") or [reason])
        # The failure's message is not known yet, so a rule that tests it may harm, but never excuse.
        and (rule["action"] == "FailJobSet" or not rule.get("onJobFailureMessagePatterns"))
    )
    return str(next(actions, "RestartJobSet"))


def _jobset_fatal(jobset: Object, restarts: Restarts, loss: Loss) -> str | None:
    for role, replicated in _replicated_jobs(jobset).items():
        job = replicated["template"]
        lost = [pod for pod in loss.pods if labels_of(pod).get(_REPLICATED_JOB) == role]
        if not lost or not _job_fatal(job, job_restarts(job, lost), Loss(lost, loss.disruption)):
            continue
        action = jobset_action(jobset, role, failure_action(job, loss.disruption) == "FailJob")
        if action == "FailJobSet":
            return "its failurePolicy answers this loss with FailJobSet"
        if not restarts.left and not action.endswith("IgnoreMaxRestarts"):
            return f"the loss fails its Job {role}, and failurePolicy.maxRestarts leaves no restart"
    return None


JOB = Kind(
    "Job",
    Resource("batch/v1", "jobs"),
    "job-name",
    by_conditions("Failed", "FailureTarget", "Complete", "SuccessCriteriaMet", "Suspended"),
    _job_groups,
    lambda job, pod: Place("worker", number_in(pod, _INDEX)),
    job_restarts,
    _job_fatal,
    selector=lambda job: selector_text(job["spec"]["selector"]),
)

JOBSET = Kind(
    "JobSet",
    Resource("jobset.x-k8s.io/v1alpha2", "jobsets"),
    "jobset.sigs.k8s.io/jobset-name",
    by_conditions("Failed", "Completed", "Suspended"),
    _jobset_groups,
    _jobset_place,
    _jobset_restarts,
    _jobset_fatal,
    keeps_succeeded=True,
)

TRAINJOB = replace(
    JOBSET,
    name="TrainJob",
    resource=Resource("trainer.kubeflow.org/v1alpha1", "trainjobs"),
    state=by_conditions("Failed", "Complete", "Suspended"),
    runs_as="JobSet",
)
