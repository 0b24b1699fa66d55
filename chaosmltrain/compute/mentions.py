"""Proof that a VM was part of the training: the job's own output names it once it is gone.

Compute Engine knows nothing of what runs on a VM, and labels show only what somebody meant to run there.
"""

import re
from collections.abc import Sequence

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Missing, Problem, listed
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.compute.instances import Vm
from chaosmltrain.storage import open_store
from chaosmltrain.storage.base import Entry

_CHUNK_BYTES = 4 << 20
# Longer than any host name with its port.
_OVERLAP_BYTES = 400
_LINE_REACH = 2000
_FAILURE = re.compile(
    r"fail|error|lost|refused|reset|closed|unavailable|unreachable|cannot|could not|timed? ?out|broken|dead",
    re.IGNORECASE,
)


def _tensorflow_failure(vm: Vm) -> list[str]:
    """Only the report of a lost task counts, since every cluster has tasks of the same names."""
    if vm.tensorflow_task is None:
        return []
    kind, index = vm.tensorflow_task
    task = re.escape(f"/job:{kind}/replica:0/task:{index}")
    return [f"Worker {task} failed with" if kind == "worker" else f"remote target {task}"]


def _pattern(vm: Vm) -> re.Pattern[str]:
    """A bare name does not count, since a VM may be called "worker" or "loss"."""
    host = rf"{re.escape(vm.name)}(?:(?:\.[-a-z0-9]+)*:\d{{2,5}}|(?:\.[-a-z0-9]+)*\.internal)"
    forms = "|".join([host, *map(re.escape, vm.addresses), *_tensorflow_failure(vm)])
    # A character must follow: at the end of a growing file, 10.0.0.2 may be the start of 10.0.0.21.
    return re.compile(rf"(?<![-\w.])(?:{forms})(?=[^\w.]|\.\D)")


class Mentions:
    """Make it just before the fault: what the output already holds proves nothing."""

    def __init__(self, locations: tuple[str, ...], pattern: str | None, access: Access) -> None:
        self._pattern = re.compile(pattern, re.MULTILINE) if pattern else None
        self._stores = {location: open_store(location, access) for location in locations}
        self._before = {entry.path: entry.size for location in locations for entry in self._files(location)}
        self._read = dict(self._before)
        if not self._before:
            raise Problem(f"`output` matches no file: {listed(locations)}.")

    def _files(self, location: str) -> list[Entry]:
        store = self._stores[location]
        try:
            entry = store.stat(location)
            matches = [entry] if entry else store.glob(location)
            return [file for each in matches for file in (store.walk(each.path) if each.is_dir else [each])]
        except Missing:
            return []

    def wait(self, vms: Sequence[Vm], deadline: Deadline) -> list[str]:
        """The names of the VMs that new output mentions, as soon as there is one."""
        patterns = [(vm.name, self._pattern or _pattern(vm)) for vm in vms]
        named: set[str] = set()
        for _ in deadline.sparse_polls(lambda: f"the job's output to name {listed(vm.name for vm in vms)}"):
            for location in self._stores:
                for entry in self._files(location):
                    while not named and (found := self._next_chunk(location, entry)):
                        text, start = found
                        named |= {name for name, pattern in patterns if self._found(pattern, text, start)}
            if named:
                break
        return sorted(named)

    def _found(self, pattern: re.Pattern[str], text: str, start: int) -> bool:
        """A host list names idle VMs too, so our own patterns count only in a line that tells of trouble."""
        for match in pattern.finditer(text, start):
            before = text[max(0, match.start() - _LINE_REACH) : match.start()].rpartition("\n")[2]
            after = text[match.end() : match.end() + _LINE_REACH].partition("\n")[0]
            if self._pattern or _FAILURE.search(before + match[0] + after):
                return True
        return False

    def _next_chunk(self, location: str, entry: Entry) -> tuple[str, int] | None:
        """New text with some that came before it, and where in those a match may begin."""
        path = entry.path
        if entry.size < self._read.get(path, 0):
            self._before[path] = self._read[path] = 0
        done = self._read.get(path, 0)
        if entry.size == done:
            return None
        first = max(self._before.get(path, 0), done - _OVERLAP_BYTES)
        # One byte more, for the pattern to look behind.
        start = max(0, first - 1)
        try:
            text = self._stores[location].read(path, start, min(entry.size - start, _CHUNK_BYTES))
        except Missing:
            return None
        if start + len(text) <= done:
            return None
        self._read[path] = start + len(text)
        return text.decode(errors="replace"), first - start
