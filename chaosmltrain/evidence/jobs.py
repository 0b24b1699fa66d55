"""What a platform can tell about the training job, beyond what its log shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class JobState:
    # "succeeded" and "failed" are final: nothing will start the job again.
    phase: Literal["running", "waiting", "succeeded", "failed"]
    # A clause for a reason, such as "the trainer exited with code 1".
    detail: str
    # Starts since the fault, also those that logged nothing. None if unknown.
    launches: int | None = None
    # No process that ran when the fault struck is left, so any new point comes from a new attempt.
    replaced: bool = False
    # It has failed since the fault, so it did not ride that out, and only a new attempt proves anything.
    crashed: bool = False

    @property
    def ended(self) -> bool:
        return self.phase in ("succeeded", "failed")


# Called at every poll, so one that asks a remote service caches its answer for a moment.
Witness = Callable[[], JobState]
