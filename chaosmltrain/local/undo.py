"""Undo the changes of the local actions, from their ledger records alone."""

import signal
import socket
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem, counted
from chaosmltrain.local import processes
from chaosmltrain.local.restoring import restore_files

_KILL_SECONDS = 30


def _token(data: dict[str, Any]) -> str:
    if data["host"] != socket.gethostname():
        raise Problem(f"The training runs on {data['host']}: recover it there.")
    if not isinstance(data["token"], str) or not data["token"]:
        raise Problem("The record names no training.")
    return data["token"]


def end_training(data: dict[str, Any], access: Access) -> str:
    token = _token(data)
    found = processes.marked(token)
    # Frozen first, so that the supervisor relaunches nothing and no orphan slips away from it.
    processes.send(found, signal.SIGSTOP)
    if survivors := processes.kill_all(lambda: processes.marked(token), _KILL_SECONDS):
        raise Problem(f"Process {survivors[0].pid} was still alive {_KILL_SECONDS} s after SIGKILL.")
    return f"ended {counted(len(found), 'process', 'processes')}"


def continue_training(data: dict[str, Any], access: Access) -> None:
    paused = [process for process in processes.marked(_token(data)) if process.pid in data["pids"]]
    processes.send(paused, signal.SIGCONT)


UNDO = {"local.training": end_training, "local.pause": continue_training, "local.files": restore_files}
