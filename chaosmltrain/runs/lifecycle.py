"""See to it that a run is undone however it ends."""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from chaoslib.exceptions import ActivityFailed

from chaosmltrain.activity.signals import interruptible, unwind_on_signals
from chaosmltrain.runs import current
from chaosmltrain.runs.run import Run
from chaosmltrain.runs.undo import describe_leftovers

_OWNER = os.getpid()


class RunInfo(NamedTuple):
    id: str
    folder: Path


@contextmanager
def run_block(ledger_dir: str | os.PathLike[str] | None) -> Iterator[RunInfo]:
    run = Run(Path(ledger_dir).absolute() if ledger_dir else None, scoped=True)
    with interruptible():
        current.enter(run)
        try:
            yield RunInfo(run.id, run.folder)
        finally:
            current.leave(run)
    if run.pending:
        raise ActivityFailed(describe_leftovers(run.pending))


def guard_process_run() -> None:
    """With no control and no block, SIGTERM must still reach the exit handler below."""
    run = current.current_run()
    if not run.scoped and run.pending:
        unwind_on_signals()


@atexit.register
def _close_at_exit() -> None:
    # A forked child inherits this handler, but the run is its parent's.
    if os.getpid() == _OWNER:
        current.close_all()
