"""A log's attempts, with the run's faults placed in them. It is all that the judging code reads."""

from dataclasses import dataclass

from chaosmltrain.evidence.log_view import LogView
from chaosmltrain.evidence.observations import Fault, JobState
from chaosmltrain.logs.history import Curve, History


@dataclass(frozen=True)
class Strike:
    """A fault that landed, and what followed it."""

    fault: Fault
    job: JobState | None
    # How many points the log had when it struck, and when it had landed.
    points_before: int
    points_landed: int
    expects_restart: bool
    # Only the points from this index on can show that the training is back.
    proof_from: int
    # The log shows a restart between it and the next fault.
    confirmed: bool = False
    # The log shows none, but the platform saw one.
    replaced: bool = False
    # There was none, so the training is judged across the fault at these indices.
    seams_ridden_out: tuple[int, ...] = ()
    # The first attempt after it, once there is one.
    next_attempt: int | None = None


@dataclass(frozen=True)
class Timeline:
    view: LogView
    # Split at every restart, also those that only the run knows of.
    history: History
    # The numbers of the attempts whose beginnings this run answers for.
    restarts: range
    strikes: tuple[Strike, ...] = ()
    # Those of `restarts` that are none: the training carried on across a fault there.
    carried_on: frozenset[int] = frozenset()
    # How many points were logged after the last fault landed, whoever logged them.
    points_since: int = 0
    # How many points the log had when the last fault that passes by itself was over.
    points_held: int = 0
    # False while the newest points could be the late output of a job that is stuck or dead.
    alive: bool = True

    @property
    def job(self) -> JobState | None:
        return self.strikes[-1].job if self.strikes else None

    @property
    def transient_faults(self) -> list[Fault]:
        return [strike.fault for strike in self.strikes if strike.fault.is_transient]

    @property
    def next_attempt(self) -> int | None:
        return self.strikes[-1].next_attempt if self.strikes else None

    def highest_step_before(self, number: int) -> int:
        """An attempt may die before it has caught up with the one before it."""
        first = min([number, *self.restarts]) - 1
        return max(attempt.last_step for attempt in self.history.attempts[first:number])

    @property
    def final_step(self) -> int | None:
        """The step that the new attempt has to get past."""
        number = self.next_attempt if self.strikes else max(self.restarts, default=None)
        return None if number is None else self.highest_step_before(number)

    @property
    def caught_up(self) -> bool:
        return self.final_step is not None and self.history.last_step > self.final_step

    @property
    def relapses(self) -> list[Curve]:
        """Attempts that came back after the last fault, and then ended with no fault of this run."""
        attempts, starts = self.history.attempts, self.history.starts
        numbers = range(self.next_attempt or len(attempts), len(attempts) - 1)
        return [
            attempts[number]
            for number in numbers
            if not self.carried_on & {number, number + 1} and starts[number + 1] > self.points_held
        ]

    @property
    def came_back(self) -> bool:
        return self.next_attempt is not None and self.alive and self.steady

    @property
    def steady(self) -> bool:
        """A crash loop makes progress too, so after a relapse the next attempt must last well beyond it."""
        return all(len(self.history.attempts[-1]) > 2 * len(relapse) for relapse in self.relapses)


def confirmed_by(*timelines: Timeline) -> set[int]:
    """The numbers of the faults after which any of these logs shows a restart."""
    return {strike.fault.number for each in timelines for strike in each.strikes if strike.confirmed}
