"""A run: one experiment, one `run()` block, or else the process."""

import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.signals import shielded
from chaosmltrain.evidence.jobs import Witness
from chaosmltrain.runs.ledger import Change, Fault, Ledger, ledger_root
from chaosmltrain.runs.undo import undo_changes

_Part = TypeVar("_Part")


class Run:
    def __init__(self, root: Path | None = None, scoped: bool = False, dry: bool = False) -> None:
        # Valid as a Kubernetes label value and inside a Google request id.
        self.id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"
        self.scoped = scoped
        self.dry = dry
        self.closed = threading.Event()
        # By thread: the runner's record of the activity that last ran there, set by the control.
        self.last_activity: dict[int, dict[str, Any]] = {}
        self.witnesses: dict[int, Witness] = {}
        # Set once this run has started a trainer: what a probe reads and watches when given no log.
        self.default_log: tuple[str, ...] | None = None
        self.default_witness: Witness | None = None
        self._root = root
        self._access = Access()
        self._ledger: Ledger | None = None
        self._parts: dict[Any, Any] = {}
        self._access_by_change: dict[int, Access] = {}
        self._lock = threading.RLock()
        self._undoing = threading.RLock()

    def configure(self, access: Access) -> None:
        if access.configuration:
            self._access = access

    @property
    def ledger(self) -> Ledger:
        with self._lock:
            if self._ledger is None:
                self._ledger = Ledger((self._root or ledger_root(self._access)) / self.id)
            return self._ledger

    @property
    def folder(self) -> Path:
        return self.ledger.folder

    @property
    def faults(self) -> list[Fault]:
        """Those that act on the training itself."""
        return [fault for fault in self._all_faults if not fault.latent]

    @property
    def _all_faults(self) -> list[Fault]:
        return list(self._ledger.faults) if self._ledger else []

    @property
    def pending(self) -> list[Change]:
        return self._ledger.pending if self._ledger else []

    @property
    def is_drill(self) -> bool:
        """False for a bare call, which judges all of a log's past and waits for nothing."""
        return self.scoped or bool(self._all_faults) or self.default_log is not None

    def part(self, kind: Callable[[], _Part]) -> _Part:
        """This run's one instance of `kind`: how higher layers keep state that ends with the run."""
        with self._lock:
            if kind not in self._parts:
                self._parts[kind] = kind()
            part: _Part = self._parts[kind]
            return part

    def add_fault(self, action: str, **details: Any) -> Fault:
        with self._lock:
            fault = Fault(len(self.ledger.faults) + 1, action, time.time(), **details)
            self.ledger.faults.append(fault)
            return fault

    def note_refusal(self, action: str, reason: str) -> None:
        """Remember a fault action that raised, unless its own record already says so."""
        if not any((f.action, f.state, f.reason) == (action, "failed", reason) for f in self._all_faults):
            self.add_fault(action, state="failed", reason=reason, hit=False)

    def note_lapse(self, fault: Fault, reason: str) -> None:
        """Fail a fault that has ended early, unless an undo ended it. One that is under way is waited for."""
        with self._undoing:
            if fault.released_at is None and not self.closed.is_set():
                fault.state, fault.reason = "failed", reason

    def note_budget(self, budget: dict[str, Any]) -> None:
        """Journal a budget beside the probe that it judged. The runner itself keeps only true or false."""
        if record := self.last_activity.get(threading.get_ident()):
            record["budget"] = budget

    def doubt(self) -> str | None:
        """Why nothing seen in this run can count as a pass."""
        faults = self._all_faults
        if failed := next((fault for fault in faults if fault.state == "failed"), None):
            return f"Nothing was shown, because {failed.action} failed: {failed.reason}"
        unmet = next((f for f in faults if f.latent and not f.hit), None)
        if unmet and not any(fault.state == "started" for fault in faults):
            return f"Nothing was shown, because no fault has restarted the training since {unmet.action}."
        return None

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
