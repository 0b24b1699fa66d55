"""Have the kernel freeze a trainer in the system call that changes its checkpoints' folder.

Linux's directory notification (`F_NOTIFY`) sends a signal of our choice to a process group of our choice,
once. With SIGSTOP, no save is too quick to be seen. Where it does not work, nothing stops, and the caller's
looks are plain polling.
"""

import fcntl
import heapq
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import psutil

from chaosmltrain.activity.signals import shielded
from chaosmltrain.local.processes import is_stopped

_MOST_FOLDERS = 32
_MOST_DESCRIPTORS = 256
_POLL_SECONDS = 0.0005
# A stop does not show while the group's leader waits in the kernel, as for a child that it has just forked.
_LONGEST_UNSEEN_SECONDS = 1.0
_FREEZE_SECONDS = 5.0
# A log in the folder trips the wire too. Past this share of the time, only new files do.
_FROZEN_SHARE = 0.05
_ALLOWANCE_SECONDS = 1.0


class Tripwire:
    """A `Trap`. Leaving it as a context lets the trainer run on."""

    def __init__(self, victims: list[psutil.Process]) -> None:
        """Only groups that a victim leads are stopped, and none that another fault has paused."""
        groups: dict[int, list[psutil.Process]] = {}
        for process in victims if sys.platform == "linux" else ():
            with suppress(OSError):
                groups.setdefault(os.getpgid(process.pid), []).append(process)
        self._leaders = [p for p in victims if p.pid in groups and not any(map(is_stopped, groups[p.pid]))]
        self._members = [process for leader in self._leaders for process in groups[leader.pid]]
        # By a folder's device and inode, which a rename keeps: a descriptor for each group.
        self._wires: dict[tuple[int, int], list[int]] = {}
        self._frozen_at: float | None = None
        self._thawed_at = time.monotonic()
        self._allowance = _ALLOWANCE_SECONDS

    def __enter__(self) -> "Tripwire":
        return self

    def __exit__(self, *_: object) -> None:
        with shielded():
            self.disarm()
            self._signal(signal.SIGCONT)

    def __bool__(self) -> bool:
        return bool(self._leaders)

    def be_alert(self) -> None:
        self._allowance = _ALLOWANCE_SECONDS

    def run_on(self, path: str, newest: str, seconds: float) -> bool:
        self._arm(path, newest)
        if self._frozen_at:
            self._signal(signal.SIGCONT)
            now = time.monotonic()
            spare = _FROZEN_SHARE * (self._frozen_at - self._thawed_at) - (now - self._frozen_at)
            self._allowance = min(self._allowance + spare, _ALLOWANCE_SECONDS)
            self._frozen_at, self._thawed_at = None, now
        end = time.monotonic() + seconds
        while not (has_tripped := any(map(is_stopped, self._leaders))):
            if time.monotonic() - self._thawed_at > _LONGEST_UNSEEN_SECONDS:
                break
            if time.monotonic() >= end:
                return False
            time.sleep(_POLL_SECONDS)
        self._stop()
        return has_tripped

    def freeze(self) -> None:
        self._stop()
        end = time.monotonic() + _FREEZE_SECONDS
        # A thread first finishes the call that it is in, which may be the one that ends the save.
        while not all(map(_are_threads_at_rest, self._members)) and time.monotonic() < end:
            time.sleep(_POLL_SECONDS)

    def disarm(self) -> None:
        for key in list(self._wires):
            self._cut(key)

    def _stop(self) -> None:
        self._frozen_at = self._frozen_at or time.monotonic()
        self._signal(signal.SIGSTOP)

    def _signal(self, number: signal.Signals) -> None:
        for leader in self._leaders:
            with suppress(OSError):
                # The id of a leader that is gone may be a stranger's, but its group must not stay frozen.
                if number == signal.SIGCONT or leader.is_running():
                    os.killpg(leader.pid, number)

    def _arm(self, path: str, newest: str) -> None:
        most = max(1, min(_MOST_FOLDERS, _MOST_DESCRIPTORS // len(self._leaders)))
        folders = dict(islice(_folders(path, newest), most))
        for key in self._wires.keys() - folders.keys():
            self._cut(key)
        owed = _FROZEN_SHARE * (time.monotonic() - self._thawed_at)
        events = fcntl.DN_CREATE | (fcntl.DN_MODIFY if self._allowance + owed >= 0 else 0)
        for key, folder in folders.items():
            try:
                if key not in self._wires:
                    self._lay(key, folder)
                for wire in self._wires[key]:
                    fcntl.fcntl(wire, fcntl.F_NOTIFY, events)
            except OSError:
                self._cut(key)  # A wire with no owner would signal the runner.

    def _lay(self, key: tuple[int, int], folder: str) -> None:
        wires = self._wires[key] = []
        for leader in self._leaders:
            wires.append(os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            fcntl.fcntl(wires[-1], fcntl.F_SETOWN, -leader.pid)
            fcntl.fcntl(wires[-1], fcntl.F_SETSIG, signal.SIGSTOP)

    def _cut(self, key: tuple[int, int]) -> None:
        wires = self._wires[key]
        while wires:
            os.close(wires.pop())
        del self._wires[key]


def _folders(path: str, newest: str) -> Iterator[tuple[tuple[int, int], str]]:
    """Where the next save is likeliest: on the way to the newest one, and then what changed last."""
    queue = [(False, 0.0, path if os.path.isdir(path) else os.path.dirname(path))]
    while queue:
        folder = heapq.heappop(queue)[2]
        with suppress(OSError):
            info = os.stat(folder)
            yield (info.st_dev, info.st_ino), folder
            with os.scandir(folder) as entries:
                for each in filter(os.DirEntry.is_dir, entries):
                    is_aside = not f"{newest}/".startswith(f"{each.path}/")
                    heapq.heappush(queue, (is_aside, -each.stat().st_mtime, each.path))


def _are_threads_at_rest(process: psutil.Process) -> bool:
    with suppress(OSError):
        threads = Path(f"/proc/{process.pid}/task").glob("*/stat")
        return all(each.read_bytes().rpartition(b") ")[2][:1] in b"TtZX" for each in threads)
    return not process.is_running()
