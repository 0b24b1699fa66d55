"""Settings of an autoscaling policy that hurt training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chaosmltrain.activity.arguments import Amount, Seconds, Whole, checked
from chaosmltrain.activity.messages import Problem, counted
from chaosmltrain.activity.results import FAIL, PASS, Result, result
from chaosmltrain.dataproc.messages import AutoscalingPolicy

CHECKS = (
    "cooldown_out_of_range",
    "efm_conflict",
    "no_graceful_timeout",
    "timeout_shorter_than_job",
    "primaries_scale",
)
_COOLDOWN_SECONDS = (120, 86400)


@dataclass(frozen=True)
class Policy:
    name: str
    cooldown_seconds: float
    graceful_timeout_seconds: float
    # The least and the most.
    primaries: tuple[int, int]
    removes_workers: bool


def from_message(policy: AutoscalingPolicy) -> Policy:
    content = type(policy).to_dict(policy, use_integers_for_enums=False, preserving_proto_field_name=False)
    return _parse(policy.id, content)


def from_file(path: str) -> Policy:
    """The YAML or JSON that `gcloud dataproc autoscaling-policies import` takes."""
    import yaml

    try:
        return _parse(Path(path).name, yaml.safe_load(Path(path).read_bytes()))
    except OSError as error:
        raise Problem(f"Cannot read `policy_file` {path}: {error.strerror}.") from None
    except (yaml.YAMLError, AttributeError, TypeError, RecursionError):
        raise Problem(f"`policy_file` {path} is not an autoscaling policy in YAML or JSON.") from None


def _parse(name: str, content: dict[str, Any]) -> Policy:
    algorithm = content.get("basicAlgorithm", {})
    if (scaling := algorithm.get("yarnConfig")) is None:
        raise Problem(f"The policy {name} has no `basicAlgorithm.yarnConfig`, which is what is judged here.")

    def read(section: dict[str, Any], key: str, kind: Any, default: float = 0) -> Any:
        return checked(key, kind, section.get(key, default))

    def bounds(key: str, least: int) -> tuple[int, int]:
        group = content.get(key, {})
        return read(group, "minInstances", Whole) or least, read(group, "maxInstances", Whole)

    has_primaries = bool(content.get("workerConfig")) and content.get("clusterType") != "ZERO_SCALE"
    cooldown = read(algorithm, "cooldownPeriod", Seconds, _COOLDOWN_SECONDS[0])
    grace = read(scaling, "gracefulDecommissionTimeout", Seconds)
    scales_down = read(scaling, "scaleDownFactor", Amount) > 0
    primaries = bounds("workerConfig", 2) if has_primaries else (0, 0)
    elastic = any(low < high for low, high in (primaries, bounds("secondaryWorkerConfig", 0)))
    return Policy(name, cooldown, grace, primaries, removes_workers=elastic and scales_down)


def _findings(policy: Policy, efm: bool, job_seconds: float | None) -> Iterator[tuple[str, str]]:
    """Each check that fails, with a clause that says why."""
    grace, (low, high) = policy.graceful_timeout_seconds, policy.primaries
    if not _COOLDOWN_SECONDS[0] <= policy.cooldown_seconds <= _COOLDOWN_SECONDS[1]:
        cooldown = f"{policy.cooldown_seconds:g} s"
        yield "cooldown_out_of_range", f"Dataproc takes a cooldown of 2 minutes to 1 day, not {cooldown}"
    if efm:
        if low < high:
            clause = "primary workers scale, but Enhanced Flexibility Mode keeps shuffles on them"
            yield "efm_conflict", clause
        if grace:
            yield "efm_conflict", f"Enhanced Flexibility Mode needs a graceful timeout of 0, not {grace:g} s"
        return
    if policy.removes_workers and not grace:
        yield "no_graceful_timeout", "it removes workers with no graceful timeout, killing their executors"
    elif policy.removes_workers and job_seconds is not None and grace < job_seconds:
        clause = f"its graceful timeout of {grace:g} s ends before a job of {job_seconds:.0f} s does"
        yield "timeout_shorter_than_job", clause
    if low < high:
        yield "primaries_scale", f"primary workers, which hold HDFS, scale from {low} to {high}"


def judge_policy(policy: Policy, efm: bool | None, job_seconds: float | None, allow: Sequence[str]) -> Result:
    found = list(_findings(policy, bool(efm), job_seconds))
    if hurtful := [clause for check, clause in found if check not in allow]:
        reason = f"The policy {policy.name} can hurt training: {'; '.join(hurtful)}."
    else:
        reason = f"The policy {policy.name} has no setting that hurts training"
        reason += f", beyond {counted(len(found), 'allowed finding')}." if found else "."
        if job_seconds is None and policy.removes_workers and not efm:
            reason += " Give `job` or `job_duration` to have its graceful timeout compared with the job."
    return result(
        FAIL if hurtful else PASS,
        reason,
        policy=policy.name,
        findings=[{"check": check, "reason": clause, "allowed": check in allow} for check, clause in found],
        graceful_timeout_seconds=policy.graceful_timeout_seconds,
        cooldown_seconds=policy.cooldown_seconds,
        job_seconds=job_seconds,
        efm=efm,
    )
