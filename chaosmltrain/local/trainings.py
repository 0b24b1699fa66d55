"""The runner's handle on a supervised training."""

import json
import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem, counted
from chaosmltrain.activity.signals import shielded
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.evidence.observations import JobState, Witness
from chaosmltrain.local import processes
from chaosmltrain.local.output import last_line
from chaosmltrain.local.processes import end_processes
from chaosmltrain.local.supervisor import HOLD_FILE, Orders, State, read_state
from chaosmltrain.runs.ledger import Change
from chaosmltrain.runs.run import Run

_START_SECONDS = 60
_SHELL_SECONDS = 0.3
_LAST_WORDS_SECONDS = 2
_SHELL_CANNOT_START = (126, 127)


class Training:
    def __init__(self, name: str, orders: Orders) -> None:
        self.name = name
        self.orders = orders
        self.folder = Path(orders.folder)
        self.token = secrets.token_hex(16)
        identity = {"token": self.token, "host": socket.gethostname()}
        self.change = Change("local.training", f"started the training {name!r}", identity)
        # A drill that sees the job's writes can time a kill more closely than an experiment can.
        self.before_kill: Callable[[], None] | None = None

    @property
    def outputs(self) -> dict[str, int | None]:
        """Each with its worker's number. A single one may hold the lines of a launcher's ranks."""
        outputs = self.orders.outputs
        return {output: number if len(outputs) > 1 else None for number, output in enumerate(outputs)}

    def start(self, run: Run) -> None:
        run.record(self.change, Access())
        try:
            self._spawn(run)
            self._await_first_launch()
        except BaseException:
            run.undo(lambda change: change is self.change)
            raise

    def _spawn(self, run: Run) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for folder in {Path(self.orders.cwd), *(Path(output).parent for output in self.orders.outputs)}:
            folder.mkdir(parents=True, exist_ok=True)
        # Until the supervisor has started, it does not carry the token by which an undo would find it.
        with shielded(), open(self.folder / "supervisor.log", "ab") as errors:
            start = partial(
                subprocess.Popen,
                [sys.executable, "-P", "-m", "chaosmltrain.local.supervisor"],
                env={**os.environ, processes.TOKEN_VARIABLE: self.token},
                stdin=subprocess.PIPE,
                stdout=errors,
                stderr=errors,
                start_new_session=True,
            )
            self._supervisor: subprocess.Popen[Any] = run.launcher(start) if run.launcher else start()
            orders = json.dumps(asdict(self.orders)).encode()
            threading.Thread(target=self._supervisor.communicate, args=(orders,), daemon=True).start()

    def _await_first_launch(self) -> None:
        for _ in Deadline(_START_SECONDS).polls("the trainer to start", 0.02):
            if self._supervisor.returncode is not None or read_state(self.folder):
                break
        if self.orders.command[0] == "/bin/sh":
            # A shell starts whatever it is given, and reports a missing program a moment later.
            Deadline(_SHELL_SECONDS).sleep(_SHELL_SECONDS)
        state = self.state()
        if state.error:
            raise Problem(f"`command` cannot start: {state.error}.")
        if state.last_exit_code in _SHELL_CANNOT_START:
            raise Problem(f"`command` cannot start: {self._last_line(state)}")

    def state(self) -> State:
        gone = self._supervisor.returncode is not None
        state = read_state(self.folder)
        if state is None:
            raise Problem(f"The supervisor did not start: see {self.folder / 'supervisor.log'}.")
        if state.phase in ("running", "waiting") and (gone or self.change.undone):
            state.phase, state.error = "failed", "the training was stopped"
        return state

    def first_processes(self, worker: int | None) -> list[psutil.Process]:
        """The first process of every worker, or of one. Under a launcher such as torchrun, of one rank."""
        state = self.state()
        pids = state.pids
        if worker is not None and len(pids) > 1:
            if worker >= len(pids):
                raise Problem(f"`worker` is {worker}, but the workers are numbered 0 to {len(pids) - 1}.")
            pids = [pids[worker]]
        found = [process for process in processes.marked(self.token) if process.pid in pids]
        if not found:
            raise Problem(f"The training {self.name!r} has no process to hit: {self.describe(state)}.")
        return _rank(found[0], worker) if worker is not None and len(state.pids) == 1 else found

    @contextmanager
    def relaunch_held(self) -> Iterator[None]:
        hold = self.folder / HOLD_FILE
        hold.touch()
        try:
            yield
        finally:
            hold.unlink(missing_ok=True)

    def end_workers(self, timeout: float) -> None:
        """Kill the workers that a fault on one of them left running."""
        for worker in range(len(self.orders.outputs)):
            processes.kill_all(partial(processes.marked, self.token, worker), timeout)

    def await_exits(self, pids: list[int], timeout: float) -> None:
        """Wait until the supervisor has seen these workers die, and so cleared away what they left."""
        for _ in Deadline(timeout).polls("the supervisor to notice", 0.02):
            state = self.state()
            if state.error or set(pids).isdisjoint(state.pids):
                return
        raise Problem(f"The supervisor did not notice the trainer's exit within {timeout:g} s.")

    def stop(self, run: Run, grace_period: float) -> None:
        with self.relaunch_held():
            with suppress(Problem):  # It may have ended by itself, and the undo reports any survivor.
                first = self.first_processes(None)
                end_processes(first, False, grace_period, timeout=0)
                # The supervisor is about to be killed, and may still hold their last words.
                self.await_exits([process.pid for process in first], _LAST_WORDS_SECONDS)
            run.undo(lambda change: change.data.get("token") == self.token)

    def witness(self) -> Witness:
        """Reports on the training from this moment on."""
        launches = self.state().launches
        running = self._trainers()

        def look() -> JobState:
            state = self.state()
            phase: Any = state.phase
            # Until the supervisor reports a worker's exit, some of its output may be on the way.
            replaced = not any(processes.is_alive(each) or each.pid in state.pids for each in running)
            # A launcher may start its ranks again without the supervisor's help.
            since = state.launches - launches or int(replaced and phase == "running" and bool(self._ranks()))
            return JobState(phase, self.describe(state), since, replaced)

        return look

    def _ranks(self) -> list[psutil.Process]:
        return [process for process in processes.marked(self.token) if processes.variable(process, "RANK")]

    def _trainers(self) -> list[psutil.Process]:
        return [p for p in self._ranks() or processes.marked(self.token) if p.pid != self._supervisor.pid]

    def describe(self, state: State) -> str:
        if state.error or state.phase == "running":
            return state.error or "the trainer is running"
        code = state.last_exit_code or 0
        ending = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        if state.phase == "waiting":
            return f"the trainer {ending} and awaits its relaunch"
        if state.phase == "succeeded":
            return "the trainer exited with code 0, so nothing relaunched it"
        why = counted(state.crashes, "crash", "crashes")
        if self.orders.restart == "never":
            why = "`restart` is 'never'"
        elif state.preemptions:
            used = counted(state.preemptions, "preemption") + (f" and {why}" if state.crashes else "")
            why = f"its restart budget ran out: `max_restarts` is {self.orders.max_restarts}, after {used}"
        who = f"worker {state.last_exit_worker}" if len(state.pids) > 1 else "the trainer"
        return f"{who} {ending} and was not relaunched ({why}); its last line was {self._last_line(state)!r}"

    def _last_line(self, state: State) -> str:
        return last_line(self.orders.outputs[state.last_exit_worker])


def ranks_under(launcher: psutil.Process) -> dict[int, list[psutil.Process]]:
    """The processes of each rank that a launcher such as torchrun has started."""
    ranks: dict[int, list[psutil.Process]] = {}
    for process in processes.with_descendants([launcher]):
        if process != launcher and (rank := processes.variable(process, "RANK") or "").isdecimal():
            ranks.setdefault(int(rank), []).append(process)
    return ranks


def _rank(launcher: psutil.Process, rank: int) -> list[psutil.Process]:
    ranks = ranks_under(launcher)
    if family := ranks.get(rank):
        return [process for process in family if process.parent() not in family]
    if rank == 0 and not ranks:
        return [launcher]
    raise Problem(f"`worker` is {rank}, but the training has one worker, and no process with RANK={rank}.")


def training_named(run: Run, name: str | None) -> Training:
    trainings: dict[str, Training] = run.trainings
    if name is None and len(trainings) == 1:
        return next(iter(trainings.values()))
    if not trainings:
        raise Problem("This run has started no training: call `start_training` first.")
    if name is None or name not in trainings:
        raise Problem(f"`name` must be one of this run's trainings ({', '.join(trainings)}), not {name!r}.")
    return trainings[name]
