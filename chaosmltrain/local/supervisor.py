"""A small scheduler: launch the workers, capture their output, and launch them again when they die.

It runs as its own process. Its orders arrive on standard input, so that no command is written to disk. It
reports through the state file, and launches nothing while the hold file exists.
"""

import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from chaosmltrain.local import processes
from chaosmltrain.local.pump import Pump
from chaosmltrain.logs.capture import Allowance
from chaosmltrain.storage.durable import write_json

STATE_FILE = "state.json"
HOLD_FILE = "hold"
_PR_SET_CHILD_SUBREAPER = 36
_KILL_SECONDS = 10


@dataclass
class Orders:
    command: list[str]
    cwd: str
    env: dict[str, str]
    outputs: list[str]
    restart: str
    restart_together: bool
    restart_delay: float
    max_restarts: int
    count_preemptions: bool
    folder: str
    # The process that the training must not outlive.
    owner: int | None = None


@dataclass
class State:
    # By worker: its first process, while it has one.
    pids: list[int | None]
    phase: str = "running"
    launches: int = 0
    crashes: int = 0
    # Those that count against `max_restarts`.
    preemptions: int = 0
    last_exit_code: int | None = None
    last_exit_worker: int = 0
    error: str | None = None


class Supervisor:
    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self.folder = Path(orders.folder)
        self.state = State([None for _ in orders.outputs])
        self.exit_codes: dict[int, int] = {}
        self.children: dict[int, subprocess.Popen[bytes]] = {}
        self.pumps: dict[int, Pump] = {}
        self.allowance = Allowance()
        self.due = set(range(len(orders.outputs)))
        self.not_before = 0.0
        self.port = _free_port() if len(orders.outputs) > 1 else None

    def run(self) -> None:
        while self.children or self.due:
            for index, child in list(self.children.items()):
                if index in self.children and child.poll() is not None:
                    self._on_exit(index)
            if self.due and time.monotonic() >= self.not_before and not self._held():
                self._launch_due()
            time.sleep(0.02)

    def _held(self) -> bool:
        return (self.folder / HOLD_FILE).exists()

    def _launch_due(self) -> None:
        due, self.due = sorted(self.due), set()
        try:
            for index in due:
                self._launch(index)
            self.state.launches += 1
        except OSError as error:
            self.state.error = f"{error.strerror}: {error.filename}"
            self._end_all()
        self._report()

    def _launch(self, index: int) -> None:
        env = {"PYTHONUNBUFFERED": "1", **os.environ, **self._rank_variables(index), **self.orders.env}
        env[processes.WORKER_VARIABLE] = str(index)
        pump = self.pumps[index] = Pump(self.orders.outputs[index], self.allowance)
        self.children[index] = subprocess.Popen(
            self.orders.command,
            cwd=self.orders.cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=pump.inlet,
            stderr=pump.inlet,
            start_new_session=True,
        )
        self.state.pids[index] = self.children[index].pid

    def _rank_variables(self, index: int) -> dict[str, str]:
        # Many trainers switch to distributed mode on seeing RANK, so a lone worker gets none.
        if self.port is None:
            return {}
        size = str(len(self.orders.outputs))
        ranks = {"RANK": str(index), "LOCAL_RANK": str(index), "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
        return {**ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(self.port)}

    def _on_exit(self, index: int) -> None:
        preempted = self._held()
        code = self.state.last_exit_code = self._end(index)
        self.state.last_exit_worker = index
        if code != 0 and not preempted:
            self.state.crashes += 1
        elif code != 0 and self.orders.count_preemptions:
            self.state.preemptions += 1
        # To a drill, a job that exits 0 unprovoked has finished, and is no crash loop.
        is_endless = self.orders.restart == "always" and (preempted or not self.orders.owner)
        wanted = is_endless or (self.orders.restart != "never" and code != 0)
        if wanted and self.state.crashes + self.state.preemptions <= self.orders.max_restarts:
            self.due.add(index)
            self.not_before = time.monotonic() + self.orders.restart_delay
            if self.orders.restart_together:
                self._await_grace_period()
                self._end_all()
                self.due = set(range(len(self.state.pids)))
        elif code != 0 and self.orders.restart_together:
            self._await_grace_period()
            self._end_all()
        self._report()

    def _await_grace_period(self) -> None:
        # The other workers may still be saving, and it is for the fault to say when their time is up.
        while self._held() and any(child.poll() is None for child in self.children.values()):
            time.sleep(0.02)

    def _end(self, index: int) -> int:
        """As in a container, nothing outlives the first process."""
        child = self.children.pop(index)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        token = os.environ[processes.TOKEN_VARIABLE]
        processes.kill_all(lambda: processes.marked(token, index), _KILL_SECONDS)
        self.state.pids[index], self.exit_codes[index] = None, child.wait()
        if not self.children:
            # Orphans are handed to us on Linux, even those that cleared their environment.
            processes.kill_all(processes.descendants, _KILL_SECONDS)
            _reap_orphans()
        # Before the exit is reported, or a dead trainer's last point would pass for the next one's first.
        self.pumps.pop(index).finish()
        return self.exit_codes[index]

    def _end_all(self) -> None:
        self.due = set()
        for index in list(self.children):
            self._end(index)

    def _report(self) -> None:
        if self.due or self.children:
            self.state.phase = "waiting" if self.due else "running"
        else:
            clean = not self.state.error and not any(self.exit_codes.values())
            self.state.phase = "succeeded" if clean else "failed"
        write_json(self.folder / STATE_FILE, asdict(self.state))


def read_state(folder: Path) -> State | None:
    try:
        return State(**json.loads((folder / STATE_FILE).read_bytes()))
    except FileNotFoundError:
        return None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _reap_orphans() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _end_with(owner: int) -> None:
    while os.getppid() == owner:
        time.sleep(0.02)
    processes.kill_all(processes.descendants, _KILL_SECONDS)
    os._exit(1)


def _supervise(orders: Orders) -> None:
    if orders.owner:
        threading.Thread(target=_end_with, args=(orders.owner,), daemon=True).start()
    try:
        Supervisor(orders).run()
    finally:
        processes.kill_all(processes.descendants, _KILL_SECONDS)


if __name__ == "__main__":
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _supervise(Orders(**json.load(sys.stdin)))
