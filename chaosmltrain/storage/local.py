"""Files of this machine."""

import ctypes
import glob
import os
import stat
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.storage.base import Entry, limited

_AT_FDCWD = -100
_STATX_BTIME = 0x800
# The kernel's `struct statx`, which is the same on every architecture.
_STATX_BYTES, _BTIME_OFFSET = 256, 80


@contextmanager
def _explained(path: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise Missing(f"{path} does not exist.") from None
    except OSError as error:
        raise Problem(f"Cannot read {path}: {error.strerror}.") from None


def version_of(info: os.stat_result) -> str:
    return f"{info.st_ino}:{info.st_mtime_ns}:{info.st_size}"


class LocalStore:
    def stat(self, path: str) -> Entry | None:
        try:
            with _explained(path):
                info, link = os.lstat(path), None
                if stat.S_ISLNK(info.st_mode):
                    if not os.path.exists(link := os.path.realpath(path)):
                        return None  # It dangles, or loops.
                    info = os.stat(link)
        except Missing:
            return None
        is_dir = stat.S_ISDIR(info.st_mode)
        if not is_dir and not stat.S_ISREG(info.st_mode):
            return None  # Opening a pipe or a device could block for ever.
        return Entry(path, is_dir, 0 if is_dir else info.st_size, info.st_mtime, version_of(info), link=link)

    def children(self, path: str) -> list[Entry]:
        with _explained(path), os.scandir(path) as listing:
            return self._entries(limited((item.path for item in listing), path))

    def walk(self, path: str) -> list[Entry]:
        """Links to folders are not followed: they loop, or show the same files twice."""
        return sorted(limited(self._below(path), path), key=lambda entry: entry.path)

    def glob(self, pattern: str) -> list[Entry]:
        return self._entries(limited(glob.iglob(pattern, recursive=True), pattern))

    def read(self, path: str, start: int, length: int) -> bytes:
        with _explained(path), open(path, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(min(start, size))
            return file.read(max(0, min(length, size - start)))

    def _below(self, path: str) -> Iterator[Entry]:
        folders = [path]
        while folders:
            with suppress(Missing):  # Rotated away as we look.
                for entry in self.children(folders.pop()):
                    if not entry.is_dir:
                        yield entry
                    elif not entry.link and entry.name != "lost+found":
                        folders.append(entry.path)

    def _entries(self, paths: Iterable[str]) -> list[Entry]:
        return [entry for path in sorted(paths) if (entry := self.stat(path))]


def birth_time(path: str) -> float | None:
    """In seconds since 1970. None if the file is gone, or its file system keeps no such time."""
    if sys.platform != "linux":
        try:
            return getattr(os.stat(path), "st_birthtime", None)
        except OSError:
            return None
    statx, answer = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(_STATX_BYTES)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer):
        return None
    (known,) = struct.unpack_from("I", answer)
    seconds, nanoseconds = struct.unpack_from("qI", answer, _BTIME_OFFSET)
    return seconds + nanoseconds / 1e9 if known & _STATX_BTIME and seconds else None
