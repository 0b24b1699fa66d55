"""One training of the user's command, with all that it does to files undone when it ends."""

import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.drilling.tally import Stopped
from chaosmltrain.local import gate, processes
from chaosmltrain.local.actions import start_training
from chaosmltrain.local.keeper import SCRATCH_ADVICE, Keeper
from chaosmltrain.local.output import last_lines
from chaosmltrain.local.trainings import Training
from chaosmltrain.runs.checkpoint_watch import CheckpointWatch
from chaosmltrain.runs.current import current_run, run_block
from chaosmltrain.runs.run import Run
from chaosmltrain.saves.model import Checkpoint, Layout

_LAST_LINES = 12
_EXIT_SECONDS = 3


@dataclass(frozen=True)
class Job:
    # Those of the experiments that the user set, with `command`.
    variables: Mapping[str, Any]
    # Whether the kernel tells which files it changes. If not, `checkpoints` is among the variables.
    traced: bool
    timeout: float
    # It is asked about each change that can be undone.
    allows: Callable[[gate.Write], bool] = lambda write: True

    @property
    def place(self) -> str | None:
        """Where the user said that it saves."""
        return self.variables.get("checkpoints")


class Session:
    def __init__(self, job: Job, run: Run, outer: "Session | None") -> None:
        self.job, self.run = job, run
        self.keeper = Keeper(run)
        self._keepers: list[Keeper] = [*(outer._keepers if outer else ()), self.keeper]
        # The checkpoint that was the newest, at a place that the user named.
        self.inherited: Checkpoint | None = None
        if job.place:
            self._protect(job.place)

    def _protect(self, place: str) -> None:
        self.inherited = self.watch(place).newest()
        if "://" in place:
            if self.inherited:
                raise Stopped(
                    f"{place} already holds checkpoints, and none in a bucket can be kept from the job. "
                    f"{SCRATCH_ADVICE}"
                )
        elif self._keepers[0].has_seen_a_save:
            self.keeper.claim(place)
        elif not Path.cwd().is_relative_to(place):
            # The writer may be no descendant of the command, as under `docker run`.
            self.keeper.keep_whole(place)
        elif not self.job.traced:
            raise Stopped(
                f"{place} holds more than checkpoints, and the job's writes are not traced. {SCRATCH_ADVICE}"
            )

    def start(self) -> None:
        traced: Callable[..., Any] = partial(gate.behind_gate, allows=self.allows)
        self.run.launcher = traced if self.job.traced else lambda start: start()
        given = self.job.variables
        start_training(**{name: given[name] for name in ("command", "workers", "restart") if name in given})

    def allows(self, write: gate.Write) -> bool:
        return all(keeper.allows(write) for keeper in self._keepers) and self.job.allows(write)

    @property
    def training(self) -> Training:
        training: Training = next(iter(self.run.trainings.values()))
        return training

    @property
    def is_running(self) -> bool:
        return self.training.state().phase == "running"

    def has_finished(self) -> bool:
        """A job that has logged its last step takes a moment to exit."""
        for _ in Deadline(_EXIT_SECONDS).polls("the job to exit", 0.05):
            if not self.is_running:
                break
        return self.training.state().phase == "succeeded"

    def watch(self, place: str) -> CheckpointWatch:
        layout = Layout(self.job.variables.get("name_pattern"), self.job.variables.get("marker"))
        return CheckpointWatch(place, self.run.context().access, layout)

    def stopped(self, reason: str) -> Stopped:
        output = self.training.orders.outputs[self.training.state().last_exit_worker]
        return Stopped(reason, last_lines(output, _LAST_LINES))

    def require_all_kept(self) -> None:
        if refusal := next(filter(None, (keeper.refusal for keeper in self._keepers)), None):
            raise Stopped(refusal)

    def end_at_rest(self, watch: CheckpointWatch) -> Checkpoint:
        """End the training at a moment when it has a whole checkpoint to resume from."""
        training = self.training
        for _ in Deadline(self.job.timeout).polls("a moment between two saves"):
            processes.send(running := processes.marked(training.token), signal.SIGSTOP)
            try:
                pick = watch.survey().pick
                if pick and not pick.problem:
                    self.run.undo(lambda change: change is training.change)
                    return pick
            except Missing:
                pass
            finally:
                processes.send(running, signal.SIGCONT)
        raise Problem(f"{os.path.relpath(watch.path)} never held a whole checkpoint to resume from.")


@contextmanager
def session(job: Job, outer: Session | None = None) -> Iterator[Session]:
    """One within an `outer` session leaves the files as it found them, too."""
    with run_block(None):
        yield Session(job, current_run(), outer)
