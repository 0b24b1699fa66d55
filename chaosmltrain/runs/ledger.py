"""The write-ahead ledger: one folder per run, holding what the run changed and how to undo it.

The runner holds a file lock for as long as it lives. The system drops the lock when the runner dies, so a
ledger that can be locked belongs to nobody, whatever has happened to process ids since.
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem
from chaosmltrain.activity.results import to_json
from chaosmltrain.activity.secrets import hidden
from chaosmltrain.evidence.observations import Fault
from chaosmltrain.runs.recorder import Recorder
from chaosmltrain.storage.durable import write_json

FORMAT_VERSION = 1
LEDGER_FILE = "ledger.json"
_DEFAULT_ROOT = ".chaosmltrain"


@dataclass
class Change:
    """Something to undo. `data` is what the undo of that `kind` needs, and never holds a secret."""

    kind: str
    description: str
    data: dict[str, Any]
    fault: int | None = None
    undone: bool = False
    note: str | None = None
    error: str | None = None


def ledger_root(access: Access) -> Path:
    chosen = access.setting("mltrain_ledger_dir", "CHAOSMLTRAIN_LEDGER_DIR")
    return Path(chosen or _DEFAULT_ROOT).expanduser().absolute()


def create_root(root: Path) -> None:
    if not root.exists():
        root.mkdir(parents=True, exist_ok=True)
        (root / ".gitignore").write_text("*\n")


class Ledger:
    """Touches the disk only once it has something to save."""

    def __init__(self, folder: Path, recorder: Recorder | None = None) -> None:
        self.folder = folder
        self.recorder = recorder or Recorder()
        self.changes: list[Change] = []
        self._owner = FileLock(folder / "lock", thread_local=False)
        self._writing = threading.RLock()

    @property
    def path(self) -> Path:
        return self.folder / LEDGER_FILE

    @property
    def pending(self) -> list[Change]:
        return [change for change in self.changes if not change.undone]

    def claim(self) -> bool:
        """Take the ledger, unless a live process has it."""
        with suppress(Timeout):
            if not self._owner.is_locked:
                self._owner.acquire(blocking=False)
        return self._owner.is_locked

    def save(self) -> None:
        with self._writing:
            try:
                create_root(self.folder.parent)
                self.folder.mkdir(exist_ok=True)
                self.claim()
                write_json(self.path, {"version": FORMAT_VERSION, **self.content()})
            except OSError as error:
                raise Problem(
                    f"Cannot write the ledger in {self.folder} ({error.strerror}): "
                    "set `mltrain_ledger_dir` to a writable folder."
                ) from None

    def content(self) -> dict[str, Any]:
        faults, changes = to_json(self.recorder.faults), to_json(self.changes)
        for fault in faults:
            fault["reason"] = hidden(str(fault["reason"]))
        for change in changes:
            change["error"] = change["error"] and hidden(str(change["error"]))
        return {"run_id": self.folder.name, "faults": faults, "changes": changes}

    def load(self) -> None:
        try:
            content = json.loads(self.path.read_bytes())
            if content["version"] != FORMAT_VERSION:
                raise Problem(
                    f"{self.path} has format version {content['version']!r}, which this release cannot read; "
                    "it was kept."
                )
            for item in content["faults"]:
                self.recorder.note(_record(Fault, item))
            self.changes = [_record(Change, item) for item in content["changes"]]
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise Problem(f"{self.path} is damaged ({type(error).__name__}: {error}); it was kept.") from None

    def release(self, keep: bool = False) -> None:
        """Let go. The file stays if anything is left to undo; the trainer's captured output always does."""
        with self._writing:
            if not self._owner.is_locked:
                return
            finished = not keep and not self.pending
            with suppress(OSError):
                if finished:
                    self.path.unlink(missing_ok=True)
            self._owner.release(force=True)
            with suppress(OSError):
                if finished:
                    (self.folder / "lock").unlink(missing_ok=True)
                    self.folder.rmdir()


def _record(kind: Any, item: dict[str, Any]) -> Any:
    return kind(**{known.name: item[known.name] for known in fields(kind) if known.name in item})
