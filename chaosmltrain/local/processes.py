"""Find and signal the processes of a training that we started.

They are known by a random token in their environment, never by a stored process id. The token can be written
to the ledger before the first process exists, follows a child into a new session, and is not inherited by a
stranger that reuses an id.
"""

import os
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

from chaosmltrain.activity.messages import Problem
from chaosmltrain.activity.waiting import Deadline

TOKEN_VARIABLE = "CHAOSMLTRAIN_TRAINING"
WORKER_VARIABLE = "CHAOSMLTRAIN_WORKER"


def variable(process: psutil.Process, name: str) -> str | None:
    try:
        return process.environ().get(name)
    except (psutil.Error, OSError):
        return None


def is_shell(process: psutil.Process) -> bool:
    try:
        # A script's process has the script's name.
        return os.path.basename(process.exe()) in ("sh", "dash", "bash")
    except psutil.Error:
        return False


def is_alive(process: psutil.Process) -> bool:
    try:
        # A process whose first thread has ended shows as a zombie while its other threads still run.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def is_stopped(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() == psutil.STATUS_STOPPED
    return False


def with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    family: dict[int, psutil.Process] = {}
    for process in processes:
        if process.pid not in family:
            family[process.pid] = process
            with suppress(psutil.Error):
                family.update({child.pid: child for child in process.children(recursive=True)})
    return [process for process in family.values() if is_alive(process)]


def marked(token: str, worker: int | None = None) -> list[psutil.Process]:
    """The training's processes or one worker's, with those descendants that cleared their environment."""
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            ours = pid != os.getpid() and variable(process, TOKEN_VARIABLE) == token
            if ours and (worker is None or variable(process, WORKER_VARIABLE) == str(worker)):
                found.append(process)
    return with_descendants(found)


def files_written(processes: Iterable[psutil.Process]) -> set[str]:
    """Those that they hold open for writing. Only Linux tells that."""
    paths = set()
    for process in processes:
        with suppress(psutil.Error, OSError):
            paths |= {file.path for file in process.open_files() if getattr(file, "mode", "r") != "r"}
    return paths


def tcp_ports(processes: Iterable[psutil.Process]) -> set[tuple[int, int]]:
    """The near and the far port of each established connection."""
    ports = set()
    for process in processes:
        with suppress(psutil.Error, OSError):
            live = [each for each in process.net_connections("tcp") if each.status == psutil.CONN_ESTABLISHED]
            ports |= {(each.laddr.port, each.raddr.port) for each in live if each.laddr and each.raddr}
    return ports


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        # psutil checks that the id still belongs to the same process. Callers check the outcome.
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process.send_signal(number)


def kill_all(find: Callable[[], list[psutil.Process]], timeout: float) -> list[psutil.Process]:
    """SIGKILL until nothing is found, since a process may fork meanwhile. Returns the survivors."""
    deadline = time.monotonic() + timeout
    victims: list[psutil.Process] = []
    while victims := list({*find(), *filter(is_alive, victims)}):
        if time.monotonic() > deadline:
            break
        send(victims, signal.SIGKILL)
        time.sleep(0.02)
    return victims


def descendants() -> list[psutil.Process]:
    return [child for child in psutil.Process().children(recursive=True) if is_alive(child)]


def end_processes(
    first: list[psutil.Process], warn_group: bool, grace_period: float, timeout: float
) -> tuple[bool, float]:
    """End `first` and all their descendants. The grace period is over once the first processes have left.

    Returns whether those had to be killed, and the seconds that it all took.
    """
    start = time.monotonic()
    family = with_descendants(first)
    if grace_period > 0:
        send(family if warn_group else first, signal.SIGTERM)
        # A frozen process could not act on the warning. It gets that first, at the point where it stands.
        send(family, signal.SIGCONT)
        for _ in Deadline(grace_period).polls("the trainer to exit after SIGTERM", 0.02):
            if not any(map(is_alive, first)):
                break
    killed = any(map(is_alive, first))
    # The first processes go first, or a shell would report its child's death as an exit of its own.
    send(first, signal.SIGKILL)
    if survivors := kill_all(lambda: with_descendants(family), timeout):
        raise Problem(f"Process {survivors[0].pid} was still alive {timeout:g} s after SIGKILL.")
    return killed, time.monotonic() - start
