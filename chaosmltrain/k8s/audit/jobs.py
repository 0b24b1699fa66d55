"""The restarts of a Job, and of the Jobs of a JobSet: the kinds that can tell a preemption from a crash."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from chaosmltrain.activity.messages import counted, listed
from chaosmltrain.k8s.audit.fields import Edit, Field
from chaosmltrain.k8s.audit.model import BUDGET_USED_UP, NO_BUDGET, NO_RULE, Remark, Subject
from chaosmltrain.k8s.client.objects import Object, dig
from chaosmltrain.k8s.workloads.kinds import batch

_FREE_RESTART = {"action": "RestartJobSetAndIgnoreMaxRestarts", "onJobFailureReasons": ["PodFailurePolicy"]}
_PEERS = "the other ranks, which usually crash when a peer is lost"


def short_budget(
    where: Field,
    survived: int,
    preemptions: int,
    cause: str,
    advice: str,
    edits: Sequence[Edit],
    if_peers_crash: bool = False,
) -> Iterator[Remark]:
    if not survived:
        reason = f"{cause}: the first preemption ends the job."
        yield NO_BUDGET.found(where, reason, advice, edits, sure=not if_peers_crash)
    elif survived < preemptions:
        reason = (
            f"{cause}: the job outlives {counted(survived, 'preemption')}, and should outlive {preemptions}."
        )
        yield BUDGET_USED_UP.found(where, reason, advice, edits, sure=False)


@dataclass(frozen=True)
class _Job:
    at: Field
    # How many of its pods crash when one is lost.
    peers: int
    pods: Sequence[Object] = ()
    # Its pods also crash when another Job loses one.
    coupled: bool = False

    @property
    def policy(self) -> Field:
        return self.at.at("spec", "podFailurePolicy")

    @property
    def restart_policy(self) -> Field:
        return self.at.at("spec", "template", "spec", "restartPolicy")

    @property
    def other_rules(self) -> list[Object]:
        return [rule for rule in self.policy.at("rules").get([]) if not batch.is_about_disruption(rule)]

    @property
    def per_index(self) -> bool:
        return self.at.at("spec", "backoffLimitPerIndex").get() is not None

    @property
    def limit(self) -> Field:
        return self.at.at("spec", "backoffLimitPerIndex" if self.per_index else "backoffLimit")

    @property
    def left(self) -> int:
        return batch.job_restarts(self.at.get(), self.pods).left or 0

    @property
    def action(self) -> str:
        return batch.failure_action(self.at.get(), True) if self.restart_policy.get() == "Never" else "Count"

    def cost(self, action: str) -> int:
        """The restarts that one preemption uses."""
        failures = max(self.peers + (action != "Ignore"), int(self.coupled))
        return min(1, failures) if self.per_index else failures

    @property
    def survived(self) -> int | None:
        """None for any number of preemptions."""
        if self.action.startswith("Fail"):
            return 0
        return self.left // cost if (cost := self.cost(self.action)) else None

    @property
    def missing_rule(self) -> str | None:
        rules = self.policy.at("rules").get([])
        if rules and self.restart_policy.get() != "Never":
            return "podFailurePolicy needs restartPolicy Never, and Kubernetes refuses it otherwise"
        rule = next(filter(batch.is_about_disruption, rules), None)
        if rule is None:
            return "No podFailurePolicy rule names DisruptionTarget, so a preemption is taken for a crash"
        if rule["action"] != self.action:
            return (
                "A rule on exit codes comes before the one for DisruptionTarget, and the first match decides"
            )
        return None

    def answering(self, action: str) -> list[Edit]:
        rule = {"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}
        rules, replacement = [rule, *self.other_rules], self.at.at("spec", "podReplacementPolicy")
        edits = [Edit(self.policy, {"rules": rules})] if self.action != action or self.missing_rule else []
        edits += [Edit(self.restart_policy, "Never")] if self.restart_policy.get() != "Never" else []
        return edits + ([Edit(replacement, "Failed")] if replacement.get("Failed") != "Failed" else [])

    def ignoring(self, preemptions: int) -> list[Edit]:
        needed = preemptions * self.cost("Ignore")
        enough = batch.job_restarts(self.at.get(), self.pods).used + needed
        return self.answering("Ignore") + ([Edit(self.limit, enough)] if self.left < needed else [])

    def doubts(self) -> Iterator[Remark]:
        peers_matter = self.peers and self.action == "Ignore"
        if peers_matter and batch.action_on_exit(self.at.get(), False, 1).startswith("Fail"):
            yield NO_BUDGET.unchecked(f"A rule fails the Job on exit code 1, which may come from {_PEERS}.")


def check_job(subject: Subject, at: Field, preemptions: int) -> Iterator[Remark]:
    # Pods without an index have no rank, so they do not depend on each other.
    ranked = at.at("spec", "completionMode").get() == "Indexed"
    job = _Job(at, max(0, batch.job_width(at.get()) - 1) if ranked else 0, subject.pods)
    edits, fails, ignored = job.ignoring(preemptions), job.action.startswith("Fail"), job.action == "Ignore"
    advice = "Leave restarts for the other ranks." if ignored else "Let a preempted pod use up no restart."
    if job.missing_rule:
        outcome = f": it is answered with {job.action}." if fails else "."
        yield NO_RULE.found(job.policy, job.missing_rule + outcome, advice, edits, sure=fails)
    elif fails:
        cause = f"podFailurePolicy answers DisruptionTarget with {job.action}"
        yield from short_budget(job.policy, 0, preemptions, cause, advice, edits)
    if not fails and job.survived is not None:
        both = "A preempted pod counts as failed," + (f" as do {_PEERS}," if job.peers else "")
        counts = f"The rule does not cover {_PEERS}," if ignored else both
        cause = f"{counts} and {job.limit.path[-1]} leaves {counted(job.left, 'restart')}"
        hinges_on_peers = ignored or job.left > 0
        yield from short_budget(job.limit, job.survived, preemptions, cause, advice, edits, hinges_on_peers)
    yield from job.doubts()


def check_jobset(subject: Subject, at: Field, preemptions: int) -> Iterator[Remark]:
    if not subject.roles:
        return
    jobset, policy = at.get(), at.at("spec", "failurePolicy")
    left = subject.kind.restarts(jobset, subject.pods).left or 0
    jobs, survived = {}, {}
    for role in subject.roles:
        # A TrainJob's number of nodes is not in its runtime's Job, so the width comes from the role.
        width = role.replicas // max(1, role.pod.up(4).at("replicas").get(1))
        job = _Job(role.pod.up(3), max(0, width - 1), coupled=role.replicas > width)
        action = batch.jobset_action(jobset, role.name, job.action == "FailJob")
        yield from job.doubts()
        if job.survived is not None and not action.endswith("IgnoreMaxRestarts"):
            restarts = 0 if action == "FailJobSet" else left
            jobs[role.name], survived[role.name] = job, (job.survived + 1) * (restarts + 1) - 1
    if not jobs:
        return
    advice, edits = _jobset_fix(subject, policy, list(jobs.values()), preemptions)
    if lacking := {name: job for name, job in jobs.items() if job.missing_rule}:
        first = next(iter(lacking.values()))
        reason = f"{first.missing_rule} (in {listed(lacking)})."
        yield NO_RULE.found(first.policy, reason, advice, edits, sure=False)
    weakest = min(survived, key=survived.__getitem__)
    job = jobs[weakest]
    fatal = batch.jobset_action(jobset, weakest, job.action == "FailJob") == "FailJobSet"
    then = "a rule then fails the JobSet" if fatal else f"maxRestarts leaves {counted(left, 'restart')}"
    cause = f"A Job of {weakest} fails at preemption {(job.survived or 0) + 1}, and {then}"
    hinges_on_peers = job.action == "Ignore" or (job.action == "Count" and job.left > 0)
    yield from short_budget(policy, survived[weakest], preemptions, cause, advice, edits, hinges_on_peers)


def _jobset_fix(
    subject: Subject, policy: Field, jobs: Sequence[_Job], preemptions: int
) -> tuple[str, list[Edit]]:
    is_made = subject.kind.name == "TrainJob" and policy.document.kind == "JobSet"
    made = " The JobSet is made from the TrainJob's runtime, so change that." if is_made else ""
    everyone = [_Job(role.pod.up(3), 0) for role in subject.roles]
    if any(dig(rule, "action") == "FailJob" for job in everyone for rule in job.other_rules):
        # A free restart after any FailJob would also repeat, for ever, the failures that those rules name.
        edits = [edit for job in jobs for edit in job.ignoring(preemptions)]
        return f"Let a preempted pod use up no restart.{made}", edits
    rules = [_FREE_RESTART, *(rule for rule in policy.at("rules").get([]) if rule != _FREE_RESTART)]
    edits = [edit for job in jobs for edit in job.answering("FailJob")]
    edits += [Edit(policy.at("rules"), rules)] if rules != policy.at("rules").get() else []
    return f"Restart all ranks after a preemption, and do not count that.{made}", edits
