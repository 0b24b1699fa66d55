"""Warn, wait, kill: end processes as a scheduler does."""

import signal
import time

import psutil

from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.local import processes


def end_processes(
    first: list[psutil.Process], warn_group: bool, grace_period: float, timeout: float
) -> tuple[bool, float]:
    """End `first` and all their descendants. The grace period is over once the first processes have left.

    Returns whether those had to be killed, and the seconds that it all took.
    """
    start = time.monotonic()
    family = processes.with_descendants(first)
    if grace_period > 0:
        # A paused process could not act on the warning.
        processes.send(family, signal.SIGCONT)
        processes.send(family if warn_group else first, signal.SIGTERM)
        for _ in Deadline(grace_period).polls("the trainer to exit after SIGTERM", 0.02):
            if not any(map(processes.is_alive, first)):
                break
    killed = any(map(processes.is_alive, first))
    # The first processes go first, or a shell would report its child's death as an exit of its own.
    processes.send(first, signal.SIGKILL)
    if survivors := processes.kill_all(lambda: processes.with_descendants(family), timeout):
        raise Problem(f"Process {survivors[0].pid} was still alive {timeout:g} s after SIGKILL.")
    return killed, time.monotonic() - start
