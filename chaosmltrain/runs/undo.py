"""Carry out the undo records of a ledger."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import counted
from chaosmltrain.activity.tables import UNDO_STEPS
from chaosmltrain.evidence.observations import Released
from chaosmltrain.runs.ledger import Change, Ledger

logger = logging.getLogger("chaostoolkit.mltrain")

# Takes a change's data, is idempotent, copes with a change that was recorded but never made, and may return
# a note. Stored ledgers rely on each kind and on its data.
Undo = Callable[[dict[str, Any], Access], str | None]


def _undo_of(kind: str) -> Undo:
    """A ledger names a kind, never code. "local.pause" is a row of `UNDO` in `local/undo.py`."""
    platform = kind.partition(".")[0]
    known: dict[str, Undo] = UNDO_STEPS.load(platform) if platform in UNDO_STEPS else {}
    if kind not in known:
        raise Problem(f"This release cannot undo a change of kind {kind!r}.")
    return known[kind]


def undo_changes(ledger: Ledger, changes: Sequence[Change], access: Callable[[Change], Access]) -> None:
    """Newest first. One failure is noted on its change and does not stop the rest."""
    for change in reversed(changes):
        try:
            change.note = _undo_of(change.kind)(change.data, access(change))
        except Exception as error:
            change.error = str(error) if isinstance(error, Problem) else f"{type(error).__name__}: {error}"
            logger.error("Could not undo: %s. %s", change.description, change.error)
        else:
            change.undone, change.error = True, None
            logger.info("Undone: %s%s", change.description, f" ({change.note})" if change.note else "")
            if change.fault and all(other.fault != change.fault for other in ledger.pending):
                ledger.recorder.note(Released(change.fault, time.time()))
        try:
            ledger.save()
        except Problem as error:
            logger.warning("%s", error)


def describe_leftovers(changes: Sequence[Change]) -> str:
    listed = "; ".join(f"{change.description} ({change.error})" for change in changes)
    return f"{counted(len(changes), 'change')} could not be undone: {listed}. Run `chaos mltrain recover`."
