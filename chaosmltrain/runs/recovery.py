"""Finish the undo of runs whose runner died."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.signals import shielded
from chaosmltrain.runs.ledger import LEDGER_FILE, Change, Ledger
from chaosmltrain.runs.undo import undo_changes


@dataclass(frozen=True)
class Recovered:
    run_id: str
    state: Literal["live", "damaged", "read"]
    changes: tuple[Change, ...] = ()
    problem: str = ""


def recover_runs(root: Path, access: Access, dry_run: bool = False) -> Iterator[Recovered]:
    # Newest first, since a later run may have built on what an earlier one left.
    for path in sorted(root.glob(f"*/{LEDGER_FILE}"), reverse=True):
        yield _recover(Ledger(path.parent), access, dry_run)


def _recover(ledger: Ledger, access: Access, dry_run: bool) -> Recovered:
    run_id = ledger.folder.name
    try:
        if not ledger.claim():
            return Recovered(run_id, "live")
        ledger.load()
    except (Problem, OSError) as error:
        ledger.release(keep=True)
        return Recovered(run_id, "damaged", problem=str(error))
    changes = tuple(ledger.pending)
    with shielded():
        if not dry_run:
            undo_changes(ledger, changes, lambda change: access)
        ledger.release(keep=dry_run)
    return Recovered(run_id, "read", changes)
