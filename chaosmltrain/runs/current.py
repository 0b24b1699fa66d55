"""Which run is open, and that it is undone however it ends. Only entry points ask."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from chaoslib.exceptions import ActivityFailed

from chaosmltrain.activity.signals import interruptible, shielded
from chaosmltrain.runs.run import Run
from chaosmltrain.runs.undo import describe_leftovers

_OWNER = os.getpid()
_open_runs = [Run()]


class RunInfo(NamedTuple):
    id: str
    folder: Path


def current_run() -> Run:
    # Not a context variable: the runner's background threads belong to the run too.
    return _open_runs[-1]


def enter(run: Run) -> None:
    if (outer := current_run()).launcher:
        run.borrowed = {name: each for name, each in outer.trainings.items() if not each.change.undone}
    _open_runs.append(run)


def leave(run: Run) -> None:
    with shielded():
        run.close()
        if run in _open_runs:
            _open_runs.remove(run)


@contextmanager
def run_block(ledger_dir: str | os.PathLike[str] | None) -> Iterator[RunInfo]:
    run = Run(Path(ledger_dir).absolute() if ledger_dir else None, scoped=True)
    with interruptible():
        enter(run)
        try:
            yield RunInfo(run.id, run.folder)
        finally:
            leave(run)
    if run.pending:
        raise ActivityFailed(describe_leftovers(run.pending))


@atexit.register
def _close_at_exit() -> None:
    # A forked child inherits this handler, but the run is its parent's.
    if os.getpid() == _OWNER:
        with shielded():
            for run in reversed(_open_runs):
                run.close()
