"""Keep each file before a job changes it, so that the undo can put everything back as it was.

The run's folder gets a list, with a line written ahead of each first change, and the originals. `restoring`
needs nothing else.
"""

import json
import os
import re
import shutil
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem
from chaosmltrain.local.gate import Write
from chaosmltrain.local.restoring import LIST, ORIGINALS, RUNNER, Kept, below, identity
from chaosmltrain.runs.ledger import Change
from chaosmltrain.runs.run import Run
from chaosmltrain.saves import names
from chaosmltrain.saves.formats.files import may_hold_state
from chaosmltrain.storage.durable import sync_folder

SCRATCH_ADVICE = (
    "Point the job at an empty scratch folder, with its own flag such as `--output_dir`, and drill that."
)
# Other programs use these too, and would suffer from having them put back.
_SHARED_FOLDER = re.compile(r".*cache.*|site-packages|\.git|torchinductor_.*", re.IGNORECASE)
_DATABASE = re.compile(r".*\.(db|sqlite3?|mdb)(-wal|-shm|-journal)?")
_SAVE_WORD = re.compile("checkpoint|ckpt", re.IGNORECASE)
_SPARE_BYTES = 100 << 20
_HEARTBEAT_SECONDS = 1


class Keeper:
    def __init__(self, run: Run) -> None:
        # By path: when the job last began to write it.
        self.written: dict[str, float] = {}
        # Why a change was refused.
        self.refusal: str | None = None
        self._folder, self._ledgers = run.folder / "files", os.path.realpath(run.folder.parent)
        self._known: dict[str, Kept] = {}
        # By device and inode: the originals that are only a second name of the user's file.
        self._links: dict[tuple[int, int] | None, Path] = {}
        # New files in shared folders. They count as the job's only if that is where it saves.
        self._unclaimed: set[str] = set()
        self._claimed: list[str] = []
        self._lock, self._closed = threading.RLock(), run.closed
        data = {"folder": str(self._folder), "runner": RUNNER}
        self.change = Change("local.files", "let the job change files", data)
        run.record(self.change, Access())
        (self._folder / ORIGINALS).mkdir(parents=True)
        (self._folder / LIST).touch()
        threading.Thread(target=self._beat, daemon=True).start()

    def allows(self, write: Write) -> bool:
        """Once all that the write would change can be put back."""
        with self._lock:
            try:
                for path, in_place in _touched(write):
                    self._keep(path, in_place)
            except (Problem, OSError) as error:
                self.refusal = (
                    f"{write.path} could not be kept from the job, which was not let change it: {error}"
                )
                return False
            if not Path(write.path).is_relative_to(self._ledgers):
                self._note_time(write)
            return True

    def claim(self, place: str) -> None:
        """This is where the job saves, wherever it lies."""
        with self._lock:
            self._claimed.append(place)
            for path in [path for path in self._unclaimed if Path(path).is_relative_to(place)]:
                self._note(Kept(path, "absent"))

    def keep_whole(self, place: str) -> None:
        """For a writer that no gate may see. All that is new in there afterwards counts as the job's."""
        with self._lock:
            self.claim(place)
            paths = [place, *below(place)]
            self.require_room(sum(os.lstat(each).st_size for each in paths if os.path.lexists(each)), place)
            for path in paths:
                self._keep(path, in_place=True)
            self._note(Kept(place, "listed"))

    def require_room(self, size: int, what: str) -> None:
        if size > (free := shutil.disk_usage(self._folder).free) - _SPARE_BYTES and size:
            raise Problem(
                f"There is no room for a copy of {what}: it takes {size / 1e9:,.1f} GB, and {self._ledgers} "
                f"has {free / 1e9:,.1f} GB free. {SCRATCH_ADVICE}"
            )

    def has(self, path: str) -> bool:
        return path in self._known

    def is_new(self, path: str) -> bool:
        return path in self._unclaimed or (path in self._known and self._known[path].was == "absent")

    def _note_time(self, write: Write) -> None:
        if write.source:
            moved = (path.removeprefix(write.source) for path in (write.source, *below(write.source)))
            self.written |= {
                write.path + each: self.written.get(write.source + each, time.time()) for each in moved
            }
        elif write.in_place:
            self.written[write.path] = time.time()

    def _keep(self, path: str, in_place: bool) -> None:
        if in_place and (link := self._links.get(inode := _inode(path))):
            os.replace(self._copied(path, link.with_suffix(".draft")), link)
            del self._links[inode]
        if path in self._known or Path(path).is_relative_to(self._ledgers) or _DATABASE.fullmatch(path):
            return
        is_shared = _is_shared(path) and not any(map(Path(path).is_relative_to, self._claimed))
        try:
            found = os.lstat(path)
        except OSError:
            self._unclaimed.add(path) if is_shared else self._note(Kept(path, "absent"))
            return
        if path in self._unclaimed or (is_shared and not _may_be_saved_work(path)):
            return
        if stat.S_ISDIR(found.st_mode):
            self._note(Kept(path, "folder", mode=stat.S_IMODE(found.st_mode)))
        elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
            self._keep_file(path, found, in_place)

    def _keep_file(self, path: str, found: os.stat_result, in_place: bool) -> None:
        copy = self._folder / ORIGINALS / str(len(self._known))
        copy.unlink(missing_ok=True)
        # A file that only loses its name needs no copy, so rotating a terabyte away costs nothing.
        with suppress(OSError):
            if not in_place and found.st_nlink == 1:
                os.link(path, copy, follow_symlinks=False)
                self._links[found.st_dev, found.st_ino] = copy
        if not os.path.lexists(copy):
            self._copied(path, copy)
        sync_folder(copy.parent)
        self._note(Kept(path, "file", copy.name, identity(path)), durably=True)
        if in_place and found.st_nlink > 1 and not copy.is_symlink():
            # Its other names would change with it, so the job gets a file of its own.
            self._note(Kept(draft := f"{path}.chaosmltrain", "absent"))
            os.replace(shutil.copy2(copy, draft), path)

    def _copied(self, path: str, copy: Path) -> Path:
        self.require_room(os.lstat(path).st_size, path)
        shutil.copy2(path, copy, follow_symlinks=False)
        if not copy.is_symlink():
            with copy.open("rb") as file:
                os.fsync(file.fileno())
        return copy

    def _note(self, kept: Kept, durably: bool = False) -> None:
        with open(self._folder / LIST, "a", encoding="utf-8") as file:
            print(json.dumps(kept), file=file, flush=True)
            if durably:
                os.fsync(file.fileno())
        self._known.setdefault(kept.path, kept)

    def _beat(self) -> None:
        """The list's time tells a later `recover` until when the job ran."""
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._folder / LIST)


def _inode(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        found = os.lstat(path)
        return found.st_dev, found.st_ino
    return None


def _touched(write: Write) -> Iterator[tuple[str, bool]]:
    yield write.path, write.in_place
    if write.source and os.path.lexists(write.source):
        for path in (write.source, *below(write.source)):
            # Under its new name it could be written with no further question.
            yield from ((path, True), (write.path + path.removeprefix(write.source), False))


def _is_shared(path: str) -> bool:
    """The folders that the drill itself was started in say nothing."""
    common = os.path.commonpath([path, os.getcwd()])
    folders = Path(path).relative_to(common).parts
    hidden = os.path.join(os.path.realpath(Path.home()), ".")
    is_a_setting = path.startswith(hidden) and not common.startswith(hidden)
    is_memory = os.path.dirname(path) == "/dev/shm"
    return (
        is_a_setting
        or is_memory
        or any(map(_SHARED_FOLDER.fullmatch, folders[:-1] if os.path.isfile(path) else folders))
    )


def _may_be_saved_work(path: str) -> bool:
    parts = Path(path).parts
    is_numbered = any(names.parse(part).is_numbered_save for part in parts[-3:])
    return is_numbered or may_hold_state(parts[-1]) or bool(_SAVE_WORD.search(path))
