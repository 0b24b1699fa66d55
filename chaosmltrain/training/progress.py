"""Wait for a log to advance."""

from collections.abc import Callable

from chaosmltrain.activity.results import FAIL, Verdict
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.logs.history import History
from chaosmltrain.runs.log_watch import LogWatch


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
