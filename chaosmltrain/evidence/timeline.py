"""A log's attempts, with the run's faults placed in them by position.

An attempt is new if the log shows it, or if the log pauses and goes on after the platform has said that every
old process is gone and another has started. Unless the log shows it, and after a fault that passes by itself,
the log must also keep growing: a stuck or dead job can still flush.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, zip_longest

from chaosmltrain.evidence.blame import caused
from chaosmltrain.evidence.log_view import JobReport, LogView
from chaosmltrain.evidence.observations import Fault, JobState
from chaosmltrain.evidence.pauses import first_new_point
from chaosmltrain.evidence.ranks import speaker
from chaosmltrain.evidence.results import RestartResult
from chaosmltrain.logs.history import Curve, History

# With fewer points during a fault that passes, its beginning and its end are judged as one.
_POINTS_BETWEEN_SEAMS = 16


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
    # The log shows a restart between it and the next fault, which may be its doing.
    confirmed: bool = False
    # The log shows none, but the platform saw one.
    replaced: bool = False
    # Then the index of the new process's first point. None while the log's points may be another's.
    resumed_at: int | None = None
    # There was none, so the training is judged across the fault at these indices.
    seams_ridden_out: tuple[int, ...] = ()
    # The first attempt after it, once there is one.
    next_attempt: int | None = None

    @property
    def has_no_pause(self) -> bool:
        return self.replaced and self.resumed_at is None

    @property
    def could_be_late_output(self) -> bool:
        """A log that lags, and shows no restart, grows for a while even if the new process is stuck."""
        return self.replaced and not (self.job and self.job.ended)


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
    # How many points the log had when the last fault that passes by itself was over.
    points_held: int = 0
    # False while the newest points could be the late output of a job that is stuck or dead.
    alive: bool = True
    # What the probe was told.
    expect_restart: bool | None = None

    @property
    def job(self) -> JobState | None:
        return self.strikes[-1].job if self.strikes else None

    @property
    def transient_faults(self) -> list[Fault]:
        return [strike.fault for strike in self.strikes if strike.fault.is_transient]

    @property
    def next_attempt(self) -> int | None:
        return self.strikes[-1].next_attempt if self.strikes else None

    @cached_property
    def _highest_steps(self) -> list[int]:
        """Up to each attempt, from the one that this run found. An attempt may die before it catches up."""
        ends = [attempt.last_step for attempt in self.history.attempts]
        first = self.restarts.start - 1 if self.restarts else len(ends)
        return [*ends[:first], *accumulate(ends[first:], max)]

    def highest_step_before(self, number: int) -> int:
        return self._highest_steps[number - 1]

    def attempt_to_catch_up(self, number: int) -> int | None:
        """The first, from this one on, that got past all that came before this one."""
        later = bisect_right(self._highest_steps, self.highest_step_before(number), lo=number)
        return later if later < len(self._highest_steps) else None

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
        is_silent = self.strikes[-1].could_be_late_output and self.view.is_quiet(math.inf)
        is_in_doubt = is_silent or self.strikes[-1].has_no_pause
        return self.next_attempt is not None and self.alive and self.steady and not is_in_doubt

    @property
    def steady(self) -> bool:
        """A crash loop makes progress too, so after a relapse the next attempt must last well beyond it."""
        return all(len(self.history.attempts[-1]) > 2 * len(relapse) for relapse in self.relapses)


def confirmed_by(*timelines: Timeline) -> set[int]:
    """The numbers of the faults after which any of these logs shows a restart."""
    return {strike.fault.number for each in timelines for strike in each.strikes if strike.confirmed}


def is_placed(fault: Fault, view: LogView) -> bool:
    return fault.state == "landed" and "landed" in fault.logs.get(view.key, {})


def derive(view: LogView, expect_restart: bool | None = None, restart_step: int | None = None) -> Timeline:
    view = speaker(view, expect_restart)
    logged = view.history
    faults = [fault for fault in view.faults if not fault.latent and is_placed(fault, view)]
    told = [] if restart_step is None else [_index_after_step(logged, restart_step)]
    shown = logged.split_at(told).starts[1:]
    with_next = zip_longest(faults, faults[1:])
    strikes = [_strike(view, fault, later, shown, expect_restart) for fault, later in with_next]
    cuts = [strike.resumed_at or strike.points_landed for strike in strikes if strike.replaced]
    ridden_out = {seam for strike in strikes for seam in strike.seams_ridden_out}
    history = logged.split_at([*told, *cuts, *ridden_out])

    earliest = logged.index_after(view.first_look) + 1 if view.first_look else 0
    first = _first_attempt_from(history, min([earliest, *told, *(each.points_before for each in strikes)]))
    restarts = range(first or len(history.attempts), len(history.attempts))
    if not strikes:
        return Timeline(view, history, restarts)
    strikes = [replace(each, next_attempt=_first_attempt_from(history, each.proof_from)) for each in strikes]
    carried_on = frozenset(n for n in restarts if history.starts[n] in ridden_out.difference(shown))
    releases = [_release(view, fault) for fault in faults if fault.is_transient]
    landing = strikes[-1].resumed_at or strikes[-1].points_landed
    held = max((logged.points if end is None else end for end in releases), default=0)
    unproven = strikes[-1].could_be_late_output or strikes[-1].next_attempt in carried_on
    doubtful = max(held, landing if unproven else 0)
    alive = not doubtful or (None not in releases and view.kept_growing(doubtful))
    return Timeline(view, history, restarts, tuple(strikes), carried_on, held, alive, expect_restart)


def _strike(view: LogView, fault: Fault, later: Fault | None, shown: list[int], told: bool | None) -> Strike:
    """Which of three things followed: a restart in the log, one that the platform saw, or none."""
    logged, reports = view.history, [report for report in view.reports if report.fault == fault.number]
    start, landing = (logged.index_after(fault.logs[view.key][when]) for when in ("struck", "landed"))
    end = logged.index_after(later.logs[view.key]["struck"]) if later else logged.points
    expected = _expects_restart(fault, later, reports, told)
    strike = Strike(fault, reports[-1].job if reports else None, start, landing, expected, proof_from=start)
    if restarts := [index for index in shown if start <= index < end]:
        return replace(strike, confirmed=caused(fault, view, landing, restarts[0]))
    if _came_back(reports, logged.points, superseded=later is not None):
        return replace(strike, replaced=True, resumed_at=first_new_point(view, fault, reports, end))
    if expected:
        return strike
    if (release := _release(view, fault)) is None or not landing <= release < end:
        return replace(strike, seams_ridden_out=(landing,))
    seams = (landing, release) if release - landing >= _POINTS_BETWEEN_SEAMS else (release,)
    return replace(strike, seams_ridden_out=seams, proof_from=release)


def _release(view: LogView, fault: Fault) -> int | None:
    """How many points the log had when a transient fault was known to be over."""
    return view.points_at(fault.released_at) if fault.is_transient and fault.released_at else None


def _expects_restart(
    fault: Fault, later: Fault | None, reports: Sequence[JobReport], told: bool | None
) -> bool:
    # A job whose processes have all died has ridden out nothing, whatever it had yet to flush.
    if not later and reports and reports[-1].job.replaced and reports[-1].job.phase != "succeeded":
        return True
    crashed = any(report.job.crashed and (not later or report.time < later.struck_at) for report in reports)
    return (fault.ends_processes or crashed) if told is None else told


def _came_back(reports: Sequence[JobReport], points: int, superseded: bool) -> bool:
    if not reports or not (job := reports[-1].job).replaced:
        return False
    old_points = next(report.points for report in reports if report.job.replaced)
    return job.launches != 0 and (points > old_points or job.ended or superseded)


def _index_after_step(history: History, step: int) -> int:
    for number, attempt in enumerate(history.attempts):
        if attempt.last_step >= step:
            return history.index_after({"attempt": number, "step": step})
    return history.points


def _first_attempt_from(history: History, index: int) -> int | None:
    return next((number for number, start in enumerate(history.starts) if number and start >= index), None)


# What the checkpoints' contents show of each of a timeline's restarts. The flag asks for a new look at them.
Contents = Callable[[Timeline, bool], Sequence[RestartResult]]
