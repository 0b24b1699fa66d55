"""A probe's wait on a log: for proof that the training came back after a fault, or for it to advance."""

from collections.abc import Callable
from dataclasses import dataclass

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, Verdict
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.evidence.timeline import Timeline, derive
from chaosmltrain.logs.history import History
from chaosmltrain.runs.log_watch import LogWatch
from chaosmltrain.runs.run import Run
from chaosmltrain.training import diagnoses


@dataclass
class Wait:
    run: Run
    watch: LogWatch
    deadline: Deadline
    expect_restart: bool | None
    restart_step: int | None = None
    _patience: Deadline | None = None

    def for_return(self, enough: Callable[[Timeline], bool] | None = None) -> tuple[Timeline, Verdict | None]:
        """With no fault recorded, the log as it stands. After one, wait for a catch-up, or for `enough`.

        The dying attempt's last points, a running process and exit code 0 prove nothing. Proof is a new
        attempt that gets past the old one's final step. The verdict is set if the wait ended without that.
        """
        self.watch.await_points(self.deadline)
        for _ in self.deadline.polls("the training to come back", self.watch.interval):
            view = self.watch.look()
            acting = [fault for fault in view.faults if not fault.latent]
            found = Timeline(view, view.history, range(0))
            if acting and acting[-1].state == "started":
                continue
            if trouble := diagnoses.unjudgeable(view):
                return found, trouble
            found = derive(view, self.expect_restart, self.restart_step)
            if trouble := diagnoses.beyond_hope(found):
                return found, trouble
            if not acting or (found.came_back and (enough(found) if enough else found.caught_up)):
                return found, self._unconfirmed(found)
            if found.job and found.job.ended:
                return found, diagnoses.diagnose_ending(found, found.job) or self._unconfirmed(found)
        seconds = self.deadline.seconds
        if acting[-1].state == "started":
            return found, Verdict(INCONCLUSIVE, f"{acting[-1].action} had not landed after {seconds:g} s.")
        return found, diagnoses.diagnose_wait(found, seconds) or self._unconfirmed(found)

    def _unconfirmed(self, found: Timeline) -> Verdict | None:
        """A restart in any log of the run shows that a fault hit."""
        return diagnoses.unconfirmed(found) and diagnoses.unconfirmed(
            found, *map(derive, self.run.logs.look())
        )

    def has_lingered(self, seconds: float) -> bool:
        """For evidence that is welcome but not needed. The time counts from the first call."""
        self._patience = self._patience or Deadline(min(seconds, self.deadline.remaining / 2))
        return not self._patience.remaining

    def until(self, goal: str, reached: Callable[[History], bool]) -> tuple[History, Verdict | None]:
        """The log as it stands in the end, and what went wrong if the goal was not reached."""
        history = self.watch.read()

        def awaited() -> str:
            return f"{goal}; the log is at step {history.last_step}"

        for _ in self.deadline.polls(awaited, self.watch.interval):
            job, history = self.run.recorder.ask(), self.watch.read()
            if reached(history):
                return history, None
            if job and job.ended:
                reason = f"The log ends at step {history.last_step}, short of {goal}: {job.detail}."
                cause = "exited_early" if job.phase == "succeeded" else "not_restarted"
                return history, Verdict(FAIL, reason, cause)
        reason = f"After {self.deadline.seconds:g} s the log is at step {history.last_step}, short of {goal}."
        return history, Verdict(FAIL, reason, "stalled")
