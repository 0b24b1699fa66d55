"""The one waiter for long-running operations. Each service says how to read its own."""

from collections.abc import Callable
from dataclasses import dataclass

from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import capitalised
from chaosmltrain.activity.waiting import Deadline


@dataclass(frozen=True)
class Progress:
    done: bool
    # Google reports a failed operation as done, with an error beside it.
    error: str | None = None
    detail: str = ""


class OperationFailed(Problem):
    """The operation is over, and may have done part of its work."""


def await_operation(what: str, look: Callable[[], Progress], deadline: Deadline) -> None:
    """`what` is a noun phrase, such as "the resize of the pool spot". Giving up cancels nothing."""
    progress = Progress(False)

    def described() -> str:
        return f"{what} ({progress.detail})" if progress.detail else what

    for _ in deadline.sparse_polls(described):
        progress = look()
        if progress.done and progress.error:
            raise OperationFailed(f"{capitalised(what)} failed: {progress.error.rstrip('.')}.")
        if progress.done:
            return
    raise Problem(f"Gave up waiting for {described()} after {deadline.seconds:g} s.")
