"""Place a run's faults in a log, by position and never by comparing two machines' clocks.

An attempt is new if the log shows it, or if the log grows after the platform has said that every old process
is gone and another has started. Where no new attempt is expected, or the fault passes by itself, the log must
also keep growing afterwards: a stuck or dead job can still flush.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from chaosmltrain.evidence.log_view import JobReport, LogView
from chaosmltrain.evidence.observations import Fault
from chaosmltrain.evidence.timeline import Strike, Timeline
from chaosmltrain.logs.history import History

# With fewer points during a fault that passes, its beginning and its end are judged as one.
_POINTS_BETWEEN_SEAMS = 16


def is_placed(fault: Fault, view: LogView) -> bool:
    return fault.state == "landed" and "landed" in fault.logs.get(view.key, {})


def derive(view: LogView, expect_restart: bool | None = None, restart_step: int | None = None) -> Timeline:
    logged = view.history
    faults = [fault for fault in view.faults if not fault.latent and is_placed(fault, view)]
    told = [] if restart_step is None else [_index_after_step(logged, restart_step)]
    shown = logged.split_at(told).starts[1:]
    strikes = [
        _strike(view, fault, later, shown, expect_restart) for fault, later in zip_longest(faults, faults[1:])
    ]
    cuts = [strike.points_landed for strike in strikes if strike.replaced]
    ridden_out = {seam for strike in strikes for seam in strike.seams_ridden_out}
    history = logged.split_at([*told, *cuts, *ridden_out])

    earliest = logged.index_after(view.first_look) + 1 if view.first_look else 0
    first = _first_attempt_from(
        history, min([earliest, *told, *(strike.points_before for strike in strikes)])
    )
    restarts = range(first or len(history.attempts), len(history.attempts))
    if not strikes:
        return Timeline(view, history, restarts)
    strikes = [replace(each, next_attempt=_first_attempt_from(history, each.proof_from)) for each in strikes]
    carried_on = frozenset(n for n in restarts if history.starts[n] in ridden_out.difference(shown))
    releases, landing = [_release(view, f) for f in faults if f.is_transient], strikes[-1].points_landed
    held = max((logged.points if end is None else end for end in releases), default=0)
    doubtful = max(held, landing if strikes[-1].next_attempt in carried_on else 0)
    alive = not doubtful or (None not in releases and view.kept_growing(doubtful))
    return Timeline(view, history, restarts, tuple(strikes), carried_on, logged.points - landing, held, alive)


def _strike(view: LogView, fault: Fault, later: Fault | None, shown: list[int], told: bool | None) -> Strike:
    """Which of three things followed: a restart in the log, one that the platform saw, or none."""
    logged, reports = view.history, [report for report in view.reports if report.fault == fault.number]
    start, landing = (logged.index_after(fault.logs[view.key][when]) for when in ("struck", "landed"))
    end = logged.index_after(later.logs[view.key]["struck"]) if later else logged.points
    expected = _expects_restart(fault, later, reports, told)
    strike = Strike(fault, reports[-1].job if reports else None, start, landing, expected, proof_from=start)
    if any(start <= index < end for index in shown):
        return replace(strike, confirmed=True)
    if _came_back(reports, logged.points, superseded=later is not None):
        return replace(strike, replaced=True)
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
