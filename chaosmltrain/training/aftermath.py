"""Wait on a log: for proof that the training came back after a fault, or for it to advance."""

from collections.abc import Callable

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, Verdict
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.evidence.placing import derive
from chaosmltrain.evidence.timeline import Timeline
from chaosmltrain.logs.history import History
from chaosmltrain.runs.log_watch import LogWatch
from chaosmltrain.runs.run import Run
from chaosmltrain.training import diagnoses


def await_aftermath(
    run: Run,
    watch: LogWatch,
    deadline: Deadline,
    expect_restart: bool | None = None,
    restart_step: int | None = None,
    enough: Callable[[Timeline], bool] = lambda timeline: timeline.caught_up,
) -> tuple[Timeline, Verdict | None]:
    """With no fault recorded, the log as it stands. After one, wait until there is `enough`.

    The dying attempt's last points, a running process and exit code 0 prove nothing. Proof is a new attempt
    that gets past the old one's final step. The verdict is set if the wait ended without that.
    """
    watch.await_points(deadline)
    for _ in deadline.polls("the training to come back", watch.interval):
        view = watch.look()
        acting = [fault for fault in view.faults if not fault.latent]
        found = Timeline(view, view.history, range(0))
        if acting and acting[-1].state == "started":
            continue
        if trouble := diagnoses.unjudgeable(view):
            return found, trouble
        found = derive(view, expect_restart, restart_step)
        if trouble := diagnoses.beyond_hope(found):
            return found, trouble
        if not acting or (found.came_back and enough(found)):
            return found, _unconfirmed(run, found)
        if found.job and found.job.ended:
            return found, diagnoses.diagnose_ending(found, found.job) or _unconfirmed(run, found)
    if acting[-1].state == "started":
        return found, Verdict(
            INCONCLUSIVE, f"{acting[-1].action} had not landed after {deadline.seconds:g} s."
        )
    return found, diagnoses.diagnose_wait(found, deadline.seconds) or _unconfirmed(run, found)


def _unconfirmed(run: Run, found: Timeline) -> Verdict | None:
    """A restart in any log of the run shows that a fault hit."""
    return diagnoses.unconfirmed(found) and diagnoses.unconfirmed(found, *map(derive, run.logs.look()))


def steps_gained(history: History, since: int) -> int:
    """Steps trained after the point before index `since`, redone ones included."""
    gained = 0
    for start, attempt in zip(history.starts, history.attempts, strict=True):
        if start + len(attempt) > since:
            gained += attempt.last_step - int(attempt.steps[max(0, since - start - 1)])
    return gained


def await_progress(
    watch: LogWatch, deadline: Deadline, goal: str, reached: Callable[[History], bool]
) -> tuple[History, Verdict | None]:
    """The log as it stands in the end, and what went wrong if the goal was not reached."""
    history = watch.read()

    def awaited() -> str:
        return f"{goal}; the log is at step {history.last_step}"

    for _ in deadline.polls(awaited, watch.interval):
        job = watch.recorder.ask()
        history = watch.read()
        if reached(history):
            return history, None
        if job and job.ended:
            cause = "exited_early" if job.phase == "succeeded" else "not_restarted"
            reason = f"The log ends at step {history.last_step}, short of {goal}: {job.detail}."
            return history, Verdict(FAIL, reason, cause=cause)
    reason = f"After {deadline.seconds:g} s the log is at step {history.last_step}, short of {goal}."
    return history, Verdict(FAIL, reason, cause="stalled")
