"""A store that stops reading once a checkpoint has cost enough."""

import threading
from contextlib import ExitStack

from chaosmltrain.activity.messages import Problem
from chaosmltrain.activity.signals import should_stop
from chaosmltrain.storage.base import Entry, Store

MAX_BYTES = 60_000_000

# Of 300, the rest is for listings. A checkpoint of hundreds of files may need more to be found whole.
_MAX_REQUESTS, _LEAST_REQUESTS, _LEAST_BYTES = 284, 24, 4_000_000
_MAX_LOCAL_READS = 40_000
# A bucket charges by the request, so each fetches this much, and a small checkpoint is seen whole.
BLOCK_BYTES = 128 << 10


class Spent(Exception):
    """The budget allows no more."""


class Budgeted:
    def __init__(self, store: Store, is_remote: bool) -> None:
        self._store, self._is_remote = store, is_remote
        self._most_requests, self._most_bytes = _MAX_REQUESTS if is_remote else _MAX_LOCAL_READS, MAX_BYTES
        self._requests = self._bytes = 0
        # How much of the budget may be spent for now.
        self.share = 1.0
        self._blocks: dict[tuple[str, int], bytes] = {}
        self._lock = threading.Lock()
        self._fetching: dict[tuple[str, int], threading.Lock] = {}

    def stat(self, path: str) -> Entry | None:
        return self._store.stat(path)

    def children(self, path: str) -> list[Entry]:
        return self._store.children(path)

    def walk(self, path: str) -> list[Entry]:
        return self._store.walk(path)

    def glob(self, pattern: str) -> list[Entry]:
        return self._store.glob(pattern)

    @property
    def share_spent(self) -> float:
        return max(self._requests / self._most_requests, self._bytes / self._most_bytes)

    def deduct(self, requests: int, size: int) -> None:
        """What was spent on the checkpoint before."""
        self._most_requests = max(_LEAST_REQUESTS, self._most_requests - requests)
        self._most_bytes = max(_LEAST_BYTES, self._most_bytes - size)

    def charge(self, size: int) -> None:
        """For one request."""
        if should_stop():
            raise Problem("The run was interrupted.")
        with self._lock:
            if (
                max(self._requests / self._most_requests, (self._bytes + size) / self._most_bytes)
                >= self.share
            ):
                raise Spent
            self._requests, self._bytes = self._requests + 1, self._bytes + size

    def read(self, path: str, start: int, length: int) -> bytes:
        if not self._is_remote or not length:
            self.charge(length)
            return self._store.read(path, start, length)
        numbers = range(start // BLOCK_BYTES, (start + length - 1) // BLOCK_BYTES + 1)
        with ExitStack() as stack:
            for number in numbers:  # Threads that want one block would each pay for it.
                stack.enter_context(self._fetching.setdefault((path, number), threading.Lock()))
            self._fetch(path, numbers)
        offset = start % BLOCK_BYTES
        return b"".join(self._blocks[path, number] for number in numbers)[offset : offset + length]

    def _fetch(self, path: str, numbers: range) -> None:
        if missing := [number for number in numbers if (path, number) not in self._blocks]:
            first, size = missing[0], (missing[-1] - missing[0] + 1) * BLOCK_BYTES
            self.charge(size)
            data = self._store.read(path, first * BLOCK_BYTES, size)
            for at in range(0, size, BLOCK_BYTES):
                self._blocks[path, first + at // BLOCK_BYTES] = data[at : at + BLOCK_BYTES]
