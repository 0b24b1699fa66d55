"""The write-ahead ledger: one folder per run, holding what the run changed and how to undo it.

The runner holds a file lock for as long as it lives. The system drops the lock when the runner dies, so a
ledger that can be locked belongs to nobody, whatever has happened to process ids since.
"""

import json
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, TypeVar

from filelock import FileLock, Timeout

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import plain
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


@dataclass
class Fault:
    """One fault. Times are this machine's, in seconds since 1970."""

    number: int
    action: str
    struck_at: float
    state: Literal["started", "landed", "failed"] = "started"
    reason: str = ""
    hit: bool | None = None
    allow_unconfirmed: bool = False
    confirmed_by_log: bool = False
    ends_processes: bool = True
    landed_at: float | None = None
    released_at: float | None = None
    # By location: where each log stood, and which checkpoint was newest, when it "struck" and "landed".
    logs: dict[str, dict[str, Any]] = field(default_factory=dict)
    checkpoints: dict[str, dict[str, Any]] = field(default_factory=dict)
    # It does nothing to the training until a later fault restarts that, and has no `hit` before then.
    latent: bool = False
    # What the restart meets: its `name`, `step`, `how` ("torn", "damaged", or "aimed" at by another tool) and
    # whether a resume `picked` it; and the newest whole one, as `fallback` and `fallback_step`.
    broken_checkpoint: dict[str, Any] = field(default_factory=dict)


def ledger_root(access: Access) -> Path:
    chosen = access.setting("mltrain_ledger_dir", "CHAOSMLTRAIN_LEDGER_DIR")
    return Path(chosen or _DEFAULT_ROOT).expanduser().absolute()


class Ledger:
    """Touches the disk only once it has something to save."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.faults: list[Fault] = []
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
                self._create_folder()
                self.claim()
                write_json(self.path, {"version": FORMAT_VERSION, **self.content()})
            except OSError as error:
                raise Problem(
                    f"Cannot write the ledger in {self.folder} ({error.strerror}): "
                    "set `mltrain_ledger_dir` to a writable folder."
                ) from None

    def content(self) -> dict[str, Any]:
        return {
            "run_id": self.folder.name,
            "faults": plain([asdict(fault) for fault in self.faults]),
            "changes": plain([asdict(change) for change in self.changes]),
        }

    def load(self) -> None:
        try:
            content = json.loads(self.path.read_bytes())
            if content["version"] != FORMAT_VERSION:
                raise Problem(
                    f"{self.path} has format version {content['version']!r}, which this release cannot read; "
                    "it was kept."
                )
            self.faults = [_record(Fault, item) for item in content["faults"]]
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

    def _create_folder(self) -> None:
        root = self.folder.parent
        if not root.exists():
            root.mkdir(parents=True, exist_ok=True)
            (root / ".gitignore").write_text("*\n")
        self.folder.mkdir(exist_ok=True)


_Record = TypeVar("_Record", Fault, Change)


def _record(kind: type[_Record], item: dict[str, Any]) -> _Record:
    return kind(**{known.name: item[known.name] for known in fields(kind) if known.name in item})
