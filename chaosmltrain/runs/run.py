"""A run: one experiment, one `run()` block, or else the process."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple

from chaosmltrain.activity.access import Access, Configuration, Connections, Secrets
from chaosmltrain.activity.messages import Problem
from chaosmltrain.activity.signals import shielded
from chaosmltrain.evidence.observations import Concluded, Fault, Held, doubt
from chaosmltrain.logs.query import LogQuery
from chaosmltrain.runs.checkpoint_watch import CheckpointWatches
from chaosmltrain.runs.ledger import Change, Ledger, ledger_root
from chaosmltrain.runs.log_watch import LogWatch, LogWatches
from chaosmltrain.runs.recorder import Recorder
from chaosmltrain.runs.undo import undo_changes


class Run:
    def __init__(self, root: Path | None = None, scoped: bool = False, dry: bool = False) -> None:
        # Valid as a Kubernetes label value and inside a Google request id.
        self.id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{token_hex(4)}"
        self.scoped = scoped
        self.dry = dry
        self.connections = Connections(in_drill=scoped)
        self.closed = self.connections.closed
        self.recorder = Recorder()
        self.logs = LogWatches(self.recorder)
        self.checkpoints = CheckpointWatches(self.recorder)
        # By name: the local platform's handle on each training that it has started.
        self.trainings: dict[str, Any] = {}
        # Set by a drill, which owns its job: it starts the job's first process, and lends the job to the runs
        # within it.
        self.launcher: Callable[[Callable[[], Any]], Any] | None = None
        self.borrowed: dict[str, Any] = {}
        # The output of the first training, which a probe reads when given no log.
        self.default_log: tuple[str, ...] | None = None
        # By thread: the runner's record of the activity that last ran there, set by the control.
        self.last_activity: dict[int, dict[str, Any]] = {}
        self._root = root
        self._configuration: Configuration = None
        self._ledger: Ledger | None = None
        self._access_by_change: dict[int, Access] = {}
        self._lock = threading.Lock()
        self._undoing = threading.RLock()

    def context(self, configuration: Configuration = None, secrets: Secrets = None) -> "Context":
        self._configuration = configuration or self._configuration
        return Context(self, Access(configuration, secrets, self.connections))

    @property
    def ledger(self) -> Ledger:
        with self._lock:
            if self._ledger is None:
                root = self._root or ledger_root(Access(self._configuration))
                self._ledger = Ledger(root / self.id, self.recorder)
            return self._ledger

    @property
    def folder(self) -> Path:
        return self.ledger.folder

    @property
    def faults(self) -> list[Fault]:
        """Those that act on the training itself."""
        return [fault for fault in self.recorder.faults if not fault.latent]

    @property
    def pending(self) -> list[Change]:
        return self._ledger.pending if self._ledger else []

    def add_fault(self, action: str, **details: Any) -> int:
        self.connections.in_drill = True
        return self.recorder.note_fault(action, **details)

    def note_refusal(self, action: str, reason: str) -> None:
        """Remember a fault action that raised, unless its own record already says so."""
        if not any((f.action, f.state, f.reason) == (action, "failed", reason) for f in self.recorder.faults):
            self.add_fault(action, state="failed", reason=reason, hit=False)

    def note_lapse(self, number: int, reason: str) -> None:
        """Fail a fault that has ended early, unless an undo ended it. One that is under way is waited for."""
        with self._undoing:
            if self.recorder.faults[number - 1].released_at is None and not self.closed.is_set():
                self.recorder.note(Concluded(number, "failed", reason))

    def note_budget(self, budget: dict[str, Any]) -> None:
        """Journal a budget beside the probe that it judged. The runner itself keeps only true or false."""
        if record := self.last_activity.get(threading.get_ident()):
            record["budget"] = budget

    def doubt(self) -> str | None:
        return doubt(self.recorder.faults)

    def record(self, change: Change, access: Access) -> Change:
        """Put a change on disk. Call this before making it."""
        with shielded(), self._undoing:
            if self.closed.is_set():
                raise Problem("The run has ended, so nothing more is changed.")
            self.ledger.changes.append(change)
            try:
                self.ledger.save()
            except Problem:
                self.ledger.changes.pop()
                raise
            self._access_by_change[id(change)] = access
            if change.fault:
                self.recorder.note(Held(change.fault))
            return change

    def undo(self, chosen: Callable[[Change], bool] = lambda change: True) -> list[Change]:
        """Undo the pending changes that are `chosen`, and return them, whether it worked or not."""
        with shielded(), self._undoing:
            changes = [change for change in self.pending if chosen(change)]
            if changes:
                undo_changes(self.ledger, changes, lambda change: self._access_by_change[id(change)])
            return changes

    def close(self) -> None:
        with shielded(), self._undoing:
            if not self.closed.is_set():
                self.closed.set()
                self.undo()
                if self._ledger:
                    self._ledger.release()


class Context(NamedTuple):
    """What an entry point hands to an activity."""

    run: Run
    access: Access

    def watch_log(self, log: tuple[str, ...] | None, metric: str | None, pattern: str | None) -> LogWatch:
        """With no log given, that is the output of the trainer that the run started."""
        if not (locations := log or self.run.default_log):
            raise Problem("`log` is required: this run has started no trainer whose output could serve.")
        watch = self.run.logs.watch(LogQuery(locations, metric, pattern), self.access)
        if self.run.connections.in_drill:
            watch.follow()
        return watch
