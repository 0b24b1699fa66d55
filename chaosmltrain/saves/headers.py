"""The headers that were fetched from a bucket, so that a fingerprint need not fetch them again."""

import threading
from collections.abc import Callable, Collection

from chaosmltrain.storage.base import Entry

_MOST_BYTES = 40_000_000


class Headers:
    def __init__(self) -> None:
        self._kept: dict[tuple[Entry, int, int], bytes] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def read(self, entry: Entry, start: int, length: int, fetch: Callable[[str, int, int], bytes]) -> bytes:
        if (data := self._kept.get(key := (entry, start, length))) is not None:
            return data
        data = fetch(entry.path, start, length)
        with self._lock:
            if len(data) == length and key not in self._kept:
                self._kept[key] = data
                self._bytes += length
            while self._bytes > _MOST_BYTES:
                self._bytes -= len(self._kept.pop(next(iter(self._kept))))
        return data

    def cost(self, files: Collection[Entry]) -> tuple[int, int]:
        """The requests and the bytes that these have taken."""
        with self._lock:
            sizes = [length for entry, _, length in self._kept if entry in files]
        return len(sizes), sum(sizes)
