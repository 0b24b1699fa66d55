"""Keep each file before a job changes it, so that the undo can put everything back as it was.

The run's folder gets a list, with a line written ahead of each first change, and the originals. `restoring`
needs nothing else.
"""

import itertools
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
from chaosmltrain.local.gate import Write, named
from chaosmltrain.local.restoring import (
    DATABASE,
    LIST,
    ORIGINALS,
    RUNNER,
    Kept,
    below,
    identity,
    is_of_a_checkpoint,
    status,
    unseen_work,
)
from chaosmltrain.runs.ledger import Change
from chaosmltrain.runs.run import Run
from chaosmltrain.saves import names
from chaosmltrain.saves.formats.files import may_hold_state
from chaosmltrain.storage.durable import sync_folder

SCRATCH_ADVICE = (
    "Point the job at an empty scratch folder, with its own flag such as `--output_dir`, and drill that."
)
# Other programs use these too, and would suffer from having them put back.
_SHARED_FOLDER = re.compile(
    r"(.*[-_.])?caches?([-_]dir)?|__pycache__|site-packages|\.git|torchinductor_.*", re.IGNORECASE
)
_SAVE_WORD = re.compile("checkpoint|ckpt", re.IGNORECASE)
_SPARE_BYTES, _SMALL_BYTES = 100 << 20, 1 << 20
_HEARTBEAT_SECONDS = 1


class Keeper:
    def __init__(self, run: Run) -> None:
        # By path: when the job last began to write it.
        self.written: dict[str, float] = {}
        # Why a change was refused.
        self.refusal: str | None = None
        # In a place that was kept whole. Then the job needs no other program to save.
        self.has_seen_a_save = False
        self._folder, self._ledgers = run.folder / "files", os.path.realpath(run.folder.parent)
        self._known: dict[str, Kept] = {}
        # By device and inode: the originals that are only a second name of the user's file.
        self._links: dict[tuple[int, int] | None, Path] = {}
        # New and small files in shared folders. They count as the job's only if that is where it saves.
        self._unclaimed: dict[str, Kept] = {}
        # What `keep_whole` kept, and the places among that where the job was not yet seen to save.
        self._whole: dict[str, Kept] = {}
        self._untraced: set[str] = set()
        # By path: its identity when the job first came to it.
        self._databases: dict[str, list[int] | None] = {}
        self._hidden: set[str] = set()
        self._copies = (self._folder / ORIGINALS / str(number) for number in itertools.count())
        self._claimed: list[str] = []
        self._lock, self._closed = threading.RLock(), run.closed
        data = {"folder": str(self._folder), "runner": RUNNER}
        self.change = Change("local.files", "let the job change files", data)
        run.record(self.change, Access())
        (self._folder / ORIGINALS).mkdir(parents=True)
        (self._folder / LIST).touch()
        threading.Thread(target=self._beat, daemon=True).start()

    @property
    def not_put_back(self) -> set[str]:
        """The path of each existing database that has changed, and a phrase for each unseen program."""
        with self._lock:
            # SQLite opens a file for writing even to read it, and a commit may reach only the `-wal` file.
            changed = (
                DATABASE.sub(r"\g<main>", path)
                for path, was in self._databases.items()
                if identity(path) != was and (DATABASE.sub(r"\g<main>", path) == path or _is_filled_wal(path))
            )
            return {*filter(self._databases.get, changed), *map(unseen_work, self._hidden)}

    def allows(self, write: Write) -> bool:
        """Once all that the write would change can be put back, or is in `not_put_back`."""
        with self._lock:
            try:
                if write.hidden_by:
                    self._note_hidden(write.hidden_by)
                    return True
                for path, in_place in _touched(write):
                    self._keep(path, in_place)
                self._note_save(write)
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
                self._note(self._unclaimed.pop(path))

    def keep_whole(self, place: str) -> None:
        """For a writer that no gate may see. Until one sees a save there, all changes count as the job's."""
        with self._lock:
            self.claim(place := os.path.realpath(place))
            paths = [place, *below(place)]
            self.require_room(sum(os.lstat(each).st_size for each in paths if os.path.lexists(each)), place)
            for path in paths:
                if not (Path(path).is_relative_to(self._ledgers) or DATABASE.fullmatch(path)):
                    self._part_from_twins(path)
                    if kept := self._original(path, in_place=True):
                        self._whole[path] = kept
                        self._append(kept._replace(is_seen=False))
            self._append(Kept(place, "listed", is_seen=False))
            self._untraced.add(place)

    def require_room(self, size: int, what: str) -> None:
        if size > (free := shutil.disk_usage(self._folder).free) - _SPARE_BYTES and size:
            raise Problem(
                f"There is no room for a copy of {what}: it takes {size / 1e9:,.1f} GB, and {self._ledgers} "
                f"has {free / 1e9:,.1f} GB free. {SCRATCH_ADVICE}"
            )

    def has(self, path: str) -> bool:
        return path in self._known or path in self._whole

    def is_new(self, path: str) -> bool:
        kept = self._whole.get(path) or self._known.get(path) or self._unclaimed.get(path)
        return kept is not None and kept.was == "absent"

    def _note_hidden(self, program: str) -> None:
        if program not in self._hidden:
            self._hidden.add(program)
            self._append(Kept(program, "hidden"))

    def _note_save(self, write: Write) -> None:
        """A script that only makes the folder, or logs there, may still leave the saving to a container."""
        for place in [place for place in self._untraced if Path(write.path).is_relative_to(place)]:
            within = Path(write.path).relative_to(place) if write.path != place else Path(Path(place).name)
            if (write.in_place or write.source) and is_of_a_checkpoint(within):
                self._append(Kept(place, "traced"))
                self._untraced.remove(place)
                self.has_seen_a_save = True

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
        if path in self._known or path in self._unclaimed or Path(path).is_relative_to(self._ledgers):
            return
        found = status(path)
        is_shared = _is_shared(path) and not any(map(Path(path).is_relative_to, self._claimed))
        if DATABASE.fullmatch(path):
            self._databases.setdefault(path, identity(path))
        elif (kept := self._whole.get(path)) and kept.was == "file" and kept.identity == identity(path):
            self._note(kept)
        elif not is_shared or (found and (_may_be_saved_work(path) or _is_the_projects(path))):
            if in_place:
                self._part_from_twins(path)
            if kept := self._original(path, in_place):
                self._note(kept)
        elif not found or found.st_size <= _SMALL_BYTES:
            with suppress(Problem, OSError):  # Most likely it is a cache's, and no reason to stop the job.
                if kept := self._original(path, in_place=True):
                    self._unclaimed[path] = kept

    def _part_from_twins(self, path: str) -> None:
        """Its other names would change with it, so the job gets a file of its own."""
        if (found := status(path)) and stat.S_ISREG(found.st_mode) and found.st_nlink > 1:
            self._note(Kept(draft := f"{path}.chaosmltrain", "absent"))
            os.replace(self._copied(path, Path(draft)), path)

    def _original(self, path: str, in_place: bool) -> Kept | None:
        """None for a device, a pipe or a socket."""
        if not (found := status(path)):
            return Kept(path, "absent")
        if stat.S_ISDIR(found.st_mode):
            return Kept(path, "folder", mode=stat.S_IMODE(found.st_mode))
        if not (stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode)):
            return None
        copy = next(self._copies)
        # A file that only loses its name needs no copy, so rotating a terabyte away costs nothing.
        with suppress(OSError):
            if not in_place and found.st_nlink == 1:
                os.link(path, copy, follow_symlinks=False)
                self._links[found.st_dev, found.st_ino] = copy
        if not os.path.lexists(copy):
            self._copied(path, copy)
        sync_folder(copy.parent)
        return Kept(path, "file", copy.name, identity(path))

    def _copied(self, path: str, copy: Path) -> Path:
        self.require_room(os.lstat(path).st_size, path)
        shutil.copy2(path, copy, follow_symlinks=False)
        if not copy.is_symlink():
            with copy.open("rb") as file:
                os.fsync(file.fileno())
        return copy

    def _note(self, kept: Kept) -> None:
        self._append(kept)
        self._known.setdefault(kept.path, kept)

    def _append(self, kept: Kept) -> None:
        with open(self._folder / LIST, "a", encoding="utf-8") as file:
            print(json.dumps(kept), file=file, flush=True)
            if kept.was == "file":
                os.fsync(file.fileno())

    def _beat(self) -> None:
        """The list's time tells a later `recover` until when the job ran."""
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._folder / LIST)


def _inode(path: str) -> tuple[int, int] | None:
    return (found.st_dev, found.st_ino) if (found := status(path)) else None


def _is_filled_wal(path: str) -> bool:
    return path.endswith("-wal") and (found := status(path)) is not None and found.st_size > 0


def _touched(write: Write) -> Iterator[tuple[str, bool]]:
    yield (target := named(write.path)), write.in_place
    if write.source:
        yield from _moved(write.source, target)
        if write.is_swap:
            yield from _moved(target, write.source)


def _moved(source: str, target: str) -> Iterator[tuple[str, bool]]:
    for path in (source, *below(source)) if os.path.lexists(source) else ():
        # Under its new name it could be written with no further question.
        yield from ((path, True), (target + path.removeprefix(source), False))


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


def _is_the_projects(path: str) -> bool:
    """Such as `data_cache/index.txt`, and unlike what tools keep there."""
    return not re.search(r"(^|/)(\.|__pycache__|site-packages)", os.path.relpath(path))


def _may_be_saved_work(path: str) -> bool:
    parts = Path(path).parts
    is_numbered = any(names.parse(part).is_numbered_save for part in parts[-3:])
    return is_numbered or may_hold_state(parts[-1]) or bool(_SAVE_WORD.search(path))
