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

import logging
from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import PASS
from chaosmltrain.review.journal import Phase, Record, mapping
from chaosmltrain.review.outcomes import outcome
from chaosmltrain.runs.current import current_run

__all__ = [
    "after_activity_control",
    "after_method_control",
    "before_activity_control",
    "before_method_control",
    "before_rollback_control",
]

logger = logging.getLogger("chaostoolkit.mltrain")


@dataclass
class _Progress:
    phase: Phase = "before"
    # The name of the first step of the method that did not pass.
    stopped_by: str | None = None
    # Other tools' actions that began and did not fail. One that was interrupted may have taken effect.
    standing: set[int] = field(default_factory=set)


def before_method_control(context: dict[str, Any], configuration: dict[str, Any]) -> None:
    """Note the phase, and set the run's id."""
    current_run().part(_Progress).phase = "method"
    configuration["mltrain_run"] = current_run().id


def after_method_control(context: dict[str, Any]) -> None:
    """Note the phase."""
    current_run().part(_Progress).phase = "after"


def before_rollback_control(context: dict[str, Any]) -> None:
    """Note the phase."""
    current_run().part(_Progress).phase = "rollback"


def before_activity_control(context: dict[str, Any]) -> None:
    """Skip another tool's action that must not run."""
    progress = current_run().part(_Progress)
    record = Record(progress.phase, {"activity": context})
    if record.is_ours or not record.is_action:
        return
    if progress.phase == "method" and progress.stopped_by:
        _skip(context, f"Skipped, because {progress.stopped_by!r} did not pass.")
    elif progress.phase == "method":
        progress.standing.add(id(context))
    elif progress.phase == "rollback" and not progress.standing:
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
    progress = current_run().part(_Progress)
    if progress.phase != "method" or not state or current_run().dry:
        return
    record = Record("method", state)
    if outcome(record).status != PASS:
        if not record.was_interrupted:
            progress.standing.discard(id(context))
        _stop(progress, record, "the other tool's fault is not in place.")
        return
    try:
        configuration.update(_variables(record, configuration, secrets or {}))
    except Problem as problem:
        _stop(progress, record, str(problem))


def _stop(progress: _Progress, record: Record, reason: str) -> None:
    if progress.stopped_by is None:
        progress.stopped_by = record.name
        # The probes would otherwise wait out their timeout for a restart. One that judged has its own say.
        if record.is_action or not progress.standing:
            current_run().note_refusal(record.name, reason)


def _variables(record: Record, configuration: dict[str, Any], secrets: dict[str, Any]) -> dict[str, str]:
    if record.result.get("dry_run") and record.result.get("workers"):
        from chaosmltrain.k8s.client.api import PODS
        from chaosmltrain.k8s.client.connection import connect
        from chaosmltrain.k8s.client.objects import uid_of

        ns, _, name = record.result["workers"][0].partition("/")
        listed = ChainMap(*(secrets.get(group, {}) for group in reversed(record.provider.get("secrets", []))))
        pod = connect(Access(configuration, listed)).call("GET", PODS.path(ns, name))
        return {"mltrain_pod": name, "mltrain_pod_uid": uid_of(pod)}
    reply = mapping(record.raw.get("output")).get("body")
    # An empty id would turn a request about one attack into one about them all.
    if (
        record.is_action
        and record.provider.get("type") == "http"
        and isinstance(reply, str)
        and reply.strip()
    ):
        return {"mltrain_reply": quote(reply.strip(), safe="")}
    return {}
