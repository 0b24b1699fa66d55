"""A second control, for an experiment that hands its fault over to another tool.

    {"name": "handover", "provider": {"type": "python", "module": "chaosmltrain.handover"}}

The runner carries on after a refusal, plays rollbacks for what never happened, and passes nothing from one
activity to the next. With this control:

- Another tool's action is skipped once a step of the method has not passed.
- Another tool's rollback is skipped if each of its actions was skipped or failed.
- `${mltrain_run}` is the run's id, for naming a resource.
- `${mltrain_pod}` and `${mltrain_pod_uid}` are the first worker in the last plan that a dry run returned.
- `${mltrain_reply}` is the text that the last HTTP action got back, quoted for use in a URL.
"""

from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from chaosmltrain.activity.messages import Problem, logger
from chaosmltrain.activity.results import PASS, mapping
from chaosmltrain.evidence.results import FaultResult
from chaosmltrain.review.journal import Phase, Record
from chaosmltrain.review.outcomes import outcome
from chaosmltrain.runs.current import current_run
from chaosmltrain.runs.run import Run


@dataclass
class _Progress:
    phase: Phase = "before"
    # The name of the first step of the method that did not pass.
    stopped_by: str | None = None
    # Other tools' actions that began and did not fail. One that was interrupted may have taken effect.
    standing: set[int] = field(default_factory=set)


_progress = _Progress()


def configure_control() -> None:
    """Begin afresh."""
    global _progress
    _progress = _Progress()


def before_method_control(context: dict[str, Any], configuration: dict[str, Any]) -> None:
    """Note the phase, and set the run's id."""
    _progress.phase = "method"
    configuration["mltrain_run"] = current_run().id


def after_method_control(context: dict[str, Any]) -> None:
    """Note the phase."""
    _progress.phase = "after"


def before_rollback_control(context: dict[str, Any]) -> None:
    """Note the phase."""
    _progress.phase = "rollback"


def before_activity_control(context: dict[str, Any]) -> None:
    """Skip another tool's action that must not run."""
    record = Record(_progress.phase, {"activity": context})
    if record.is_ours or not record.is_action:
        return
    if _progress.phase == "method" and _progress.stopped_by:
        _skip(context, f"Skipped, because {_progress.stopped_by!r} did not pass.")
    elif _progress.phase == "method":
        _progress.standing.add(id(context))
    elif _progress.phase == "rollback" and not _progress.standing:
        _skip(context, "Skipped, because the other tool made nothing to undo.")


def _skip(activity: dict[str, Any], reason: str) -> None:
    """The runner's own way, a `dry` key, would ruin the journal: its value cannot be written as JSON."""
    arguments = {"reason": reason}
    activity["provider"] = {"type": "python", "module": __name__, "func": "_skipped", "arguments": arguments}


def _skipped(reason: str) -> dict[str, str]:
    logger.info("  %s", reason)
    return {"reason": reason}


def after_activity_control(
    context: dict[str, Any],
    configuration: dict[str, Any],
    state: dict[str, Any] | None = None,
    secrets: dict[str, Any] | None = None,
) -> None:
    """Keep what later activities need, or note that this one did not pass."""
    run = current_run()
    if _progress.phase != "method" or not state or run.dry:
        return
    record = Record("method", state)
    if outcome(record).status != PASS:
        if not record.was_interrupted:
            _progress.standing.discard(id(context))
        _stop(run, record, "the other tool's fault is not in place.")
        return
    try:
        configuration.update(_variables(run, record, configuration, secrets or {}))
    except Problem as problem:
        _stop(run, record, str(problem))


def _stop(run: Run, record: Record, reason: str) -> None:
    if _progress.stopped_by is None:
        _progress.stopped_by = record.name
        # The probes would otherwise wait out their timeout for a restart. One that judged has its own say.
        if record.is_action or not _progress.standing:
            run.note_refusal(record.name, reason)


def _variables(
    run: Run, record: Record, configuration: dict[str, Any], secrets: dict[str, Any]
) -> dict[str, str]:
    if (plan := record.read(FaultResult)) and plan.dry_run and record.output.get("workers"):
        from chaosmltrain.k8s.client.api import PODS
        from chaosmltrain.k8s.client.connection import connect
        from chaosmltrain.k8s.client.objects import uid_of

        ns, _, name = record.output["workers"][0].partition("/")
        listed = ChainMap(*(secrets.get(group, {}) for group in reversed(record.provider.get("secrets", []))))
        pod = connect(run.context(configuration, listed).access).call("GET", PODS.path(ns, name))
        return {"mltrain_pod": name, "mltrain_pod_uid": uid_of(pod)}
    reply = mapping(record.raw.get("output")).get("body")
    # An empty id would turn a request about one attack into one about them all.
    is_request = record.is_action and record.provider.get("type") == "http"
    if is_request and isinstance(reply, str) and reply.strip():
        return {"mltrain_reply": quote(reply.strip(), safe="")}
    return {}
