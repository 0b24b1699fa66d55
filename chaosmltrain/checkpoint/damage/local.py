"""Damage and restore a local file.

Both work through one open descriptor. If the trainer replaces or removes the file meanwhile, they write to a
file that no longer has a name. A damage is known by its content, since a kill may leave any part of it.
"""

import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from chaosmltrain.activity.messages import Problem
from chaosmltrain.checkpoint.damage.harm import Damage
from chaosmltrain.saves.digests import digest
from chaosmltrain.saves.reading import Reader
from chaosmltrain.storage.base import Entry
from chaosmltrain.storage.durable import sync_folder
from chaosmltrain.storage.local import LocalStore, version_of

_CHUNK_BYTES = 1 << 20


class LocalHands:
    def __init__(self, damage: Damage) -> None:
        self._damage, self._harm = damage, damage.harm
        self._file, self._copy = Path(damage.file), Path(damage.copy)
        self._draft = self._file.with_name(f".{self._copy.name}")

    def keep_copy(self) -> str:
        folder = self._copy.parent
        folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(folder).free < self._damage.size:
            raise Problem(f"{folder} has no room for a copy of {self._damage.size:,} bytes: set `copy_to`.")
        _duplicate(self._file, self._copy)
        sync_folder(folder)
        crc = self._crc(self._file)
        if self._crc(self._copy) != crc or self._copy.stat().st_size != self._damage.size:
            raise Problem(f"Nothing was damaged: the copy of {self._file} differs from it.")
        return crc

    def inflict(self) -> None:
        with open(self._file, "r+b") as file:
            if version_of(os.fstat(file.fileno())) != self._damage.version:
                raise Problem(f"Nothing was damaged: {self._file} changed while it was copied.")
            if self._harm.mode == "hide":
                self._file.unlink()
            elif self._harm.mode == "truncate":
                file.truncate(self._harm.size_after)
            else:
                for start, length in self._harm.edges:
                    _write(file, start, self._harm.apply(start, _read(file, start, length)))
            os.fsync(file.fileno())

    def is_damaged(self) -> bool:
        with suppress(FileNotFoundError, NotADirectoryError), open(self._file, "rb") as file:
            return self._holds_damage(file)
        return False

    def _holds_damage(self, file: BinaryIO) -> bool:
        size, harm = _size(file), self._harm
        if harm.mode == "hide":
            return False
        if not self._copy.exists():
            # The undo that removed it had found no damage. If someone else did, the edges still show ours.
            return size == harm.size_after and harm.signature(partial(_read, file)) == self._damage.signature
        with open(self._copy, "rb") as copy:
            if harm.mode == "corrupt":
                return size == harm.size and any(
                    _read(file, start, length) == harm.apply(start, _read(copy, start, length))
                    for start, length in harm.edges
                )
            return harm.size_after <= size < harm.size and all(
                _read(copy, start, _CHUNK_BYTES).startswith(_read(file, start, _CHUNK_BYTES))
                for start in range(0, size, _CHUNK_BYTES)
            )

    def restore(self) -> bool:
        if not self._copy.exists() or self._crc(self._copy) != self._damage.crc32c:
            raise Problem(f"Cannot restore {self._file}: its copy {self._copy} is missing or has changed.")
        if not (self._put_back() if self._harm.mode == "hide" else self._mend()):
            return False
        if self._crc(self._file) != self._damage.crc32c:
            raise Problem(f"{self._file} differs from its copy {self._copy} after it was restored.")
        return True

    def _mend(self) -> bool:
        harm = self._harm
        with open(self._file, "r+b") as file, open(self._copy, "rb") as copy:
            size = _size(file)
            if not self._holds_damage(file):
                return False
            rest = [(start, _CHUNK_BYTES) for start in range(size, harm.size, _CHUNK_BYTES)]
            for start, length in harm.edges if harm.mode == "corrupt" else rest:
                content = _read(copy, start, length)
                if _size(file) != size:  # The trainer has begun to write it again, in place.
                    return False
                _write(file, start, content)
                size = max(size, start + len(content))
            os.fsync(file.fileno())
            with suppress(PermissionError):
                os.utime(file.fileno(), (self._damage.modified, self._damage.modified))
            return self._file.exists() and os.path.samestat(os.fstat(file.fileno()), self._file.stat())

    def _put_back(self) -> bool:
        self._draft.unlink(missing_ok=True)
        _duplicate(self._copy, self._draft)
        try:
            os.link(self._draft, self._file)  # Unlike a rename, it replaces nothing.
        except OSError:
            if os.path.lexists(self._file):
                return False
            self._draft.rename(self._file)  # Some file systems have no links.
        self._draft.unlink(missing_ok=True)
        sync_folder(self._file.parent)
        return True

    def clear_away(self) -> None:
        for path in (self._draft, self._copy):
            if os.path.lexists(path):
                path.unlink()

    def _crc(self, path: Path) -> str:
        reader = Reader(LocalStore())
        reader.begin(f"Verifying {path}", self._damage.size)
        return digest(reader, Entry(str(path), is_dir=False, size=self._damage.size), "crc32c")


def _duplicate(source: Path, target: Path) -> None:
    """With the owner, mode and times, where that is allowed, and never more readable than the source."""
    with open(source, "rb") as old, open(target, "xb", opener=lambda p, f: os.open(p, f, 0o600)) as new:
        shutil.copyfileobj(old, new, _CHUNK_BYTES)
        new.flush()
        info = os.fstat(old.fileno())
        with suppress(OSError):
            os.fchown(new.fileno(), info.st_uid, info.st_gid)
        with suppress(OSError):
            shutil.copystat(source, target)
        os.fsync(new.fileno())


def _size(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def _read(file: BinaryIO, start: int, length: int) -> bytes:
    return os.pread(file.fileno(), length, start)


def _write(file: BinaryIO, start: int, content: bytes) -> None:
    file.seek(start)
    file.write(content)
    file.flush()
