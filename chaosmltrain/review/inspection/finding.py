"""Find out what some paths hold, and judge it with the probes."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from chaoslib.exceptions import ActivityFailed

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.arguments import Location, Locations, checked
from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.checkpoint.probes import latest_checkpoint, list_checkpoints
from chaosmltrain.review.journal import Json
from chaosmltrain.review.redaction import Redactor
from chaosmltrain.runs.current import current_run
from chaosmltrain.saves.catalog import survey
from chaosmltrain.saves.model import NO_WEIGHTS, UNKNOWN, Layout
from chaosmltrain.training.probes import loss_continuity, recovery, training_summary


@dataclass(frozen=True)
class Options:
    """Arguments of the probes, by what they are for."""

    reading: dict[str, Any]
    judging: dict[str, Any]
    checkpoints: dict[str, Any]


@dataclass(frozen=True)
class Inspection:
    paths: list[str]
    # Each with its `paths`, and the results `summary`, `continuity` and `recovery`.
    logs: list[Json]
    # Each with its `path`, the result `latest`, and the list `all`.
    checkpoints: list[Json]
    # Each with a `path` and the `reason` why it could not be read.
    unreadable: list[Json]


class _NoSuchPlace(Missing):
    """Not even a place to look for checkpoints in. It may still be a pattern that matches logs."""


def inspect_paths(paths: Sequence[str], options: Options) -> Inspection:
    """The paths are of one training, so logs of one format and metric are read as one."""
    same_log: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    folders, unreadable = [], []
    for path in dict.fromkeys(paths):
        kind = _or_error(_kind_of_log, path, options)
        folder = _or_error(_checkpoints_in, path, options)
        if isinstance(kind, tuple):
            same_log[kind].append(path)
        if isinstance(folder, dict):
            folders.append(folder)
        if reason := _why_unreadable([found for found in (kind, folder) if isinstance(found, Exception)]):
            unreadable.append({"path": path, "reason": reason})
    logs = []
    for group in same_log.values():
        if isinstance(log := _or_error(_log, group, options), dict):
            logs.append(log)
        else:
            unreadable.append({"path": ", ".join(group), "reason": str(log)})
    clean = Redactor().clean
    return Inspection(clean(list(paths)), clean(logs), clean(folders), clean(unreadable))


def _or_error(look: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return look(*arguments)
    except (Problem, ActivityFailed, OSError) as error:
        return error


def _why_unreadable(errors: list[Exception]) -> str:
    """Holding only logs, or only checkpoints, is fine. Holding neither is not, nor is failing to read one."""
    told = [error for error in errors if not isinstance(error, Missing)]
    if not told and len(errors) > 1:
        told = [error for error in errors if not isinstance(error, _NoSuchPlace)]
    # The probes name their own arguments, which this command does not have.
    return " ".join(dict.fromkeys(str(e).removeprefix("`log` ").removeprefix("`path` ") for e in told))


def _kind_of_log(path: str, options: Options) -> tuple[str, str]:
    locations = checked("PATH", Locations, path)
    history = current_run().context().watch_log(locations, **options.reading).read()
    return history.format, history.metric


def _log(paths: list[str], options: Options) -> Json:
    return {
        "paths": paths,
        "summary": training_summary(paths, **options.reading),
        "continuity": loss_continuity(paths, timeout=0, **options.reading, **options.judging),
        "recovery": recovery(paths, timeout=0, **options.reading),
    }


def _checkpoints_in(path: str, options: Options) -> Json:
    try:
        listed = list_checkpoints(path, **options.checkpoints)
    except ActivityFailed:
        _require_place(path)
        raise
    if not listed["checkpoints"]:
        raise Missing(listed["reason"])
    if len(listed["checkpoints"]) == 1 and _is_only_a_guess(listed["checkpoints"][0], path):
        raise Missing("It is no checkpoint of a known format either.")
    return {
        "path": path,
        "latest": latest_checkpoint(path, **options.checkpoints),
        "all": listed["checkpoints"],
    }


def _require_place(path: str) -> None:
    """A probe's error has lost its type, so ask again below it."""
    try:
        survey(checked("PATH", Location, path), Access(), Layout())
    except Missing:
        raise _NoSuchPlace from None


def _is_only_a_guess(checkpoint: Json, path: str) -> bool:
    """The probes take whatever they are pointed at for a checkpoint: a log too, or a folder with one."""
    name = checkpoint["name"]
    if checkpoint["complete"] or name != os.path.basename(os.path.abspath(path)):
        return False
    is_numbered = any(map(str.isdigit, name))
    return bool(checkpoint["format"] == UNKNOWN or (checkpoint["problem"] == NO_WEIGHTS and not is_numbered))
