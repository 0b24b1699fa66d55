"""Which run is open. Only entry points ask: all other code is handed what it needs."""

from chaosmltrain.activity.signals import shielded
from chaosmltrain.runs.run import Run

_open_runs = [Run()]


def current_run() -> Run:
    # Not a context variable: the runner's background threads belong to the run too.
    return _open_runs[-1]


def enter(run: Run) -> None:
    _open_runs.append(run)


def leave(run: Run) -> None:
    with shielded():
        run.close()
        if run in _open_runs:
            _open_runs.remove(run)


def close_all() -> None:
    with shielded():
        for run in reversed(_open_runs):
            run.close()
