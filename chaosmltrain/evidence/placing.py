"""Place a run's faults in a log, by position and never by comparing two machines' clocks.

An attempt is new if the log shows it, or if the log grows after the platform has said that every old process
is gone and another has started. Where no new attempt is expected, or the fault passes by itself, the log must
also keep growing afterwards: a stuck or dead job can still flush.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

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
    struck = [logged.index_after(fault.logs[view.key]["struck"]) for fault in faults]
    strikes, cuts, ridden_out, proofs_from = [], list(told), set[int](), []
    landing, releases = 0, list[int | None]()
    for (fault, later), (start, end) in zip(
        pairwise([*faults, None]), pairwise([*struck, logged.points]), strict=True
    ):
        assert fault
        reports = [report for report in view.reports if report.fault == fault.number]
        landing, proof_from = logged.index_after(fault.logs[view.key]["landed"]), start
        release = view.points_at(fault.released_at) if fault.is_transient and fault.released_at else None
        releases += [release] if fault.is_transient else []
        expected = _expects_restart(fault, later, reports, expect_restart)
        if confirmed := any(start <= index < end for index in shown):
            pass
        elif _came_back(reports, logged.points, superseded=later is not None):
            cuts.append(landing)
        elif not expected:
            if release is not None and landing <= release < end:
                proof_from = release
                ridden_out.add(release)
            if proof_from != release or release - landing >= _POINTS_BETWEEN_SEAMS:
                ridden_out.add(landing)
        strikes.append(Strike(fault, reports[-1].job if reports else None, start, expected, confirmed))
        proofs_from.append(proof_from)

    history = logged.split_at([*cuts, *ridden_out])
    earliest = logged.index_after(view.first_look) + 1 if view.first_look else 0
    first = _first_attempt_from(history, min([earliest, *struck, *told]))
    restarts = range(first or len(history.attempts), len(history.attempts))
    if not strikes:
        return Timeline(view, history, restarts)
    placed = tuple(
        replace(strike, next_attempt=_first_attempt_from(history, index))
        for strike, index in zip(strikes, proofs_from, strict=True)
    )
    carried_on = frozenset(n for n in restarts if history.starts[n] in ridden_out.difference(shown))
    held = max((logged.points if end is None else end for end in releases), default=0)
    doubtful = max(held, landing if placed[-1].next_attempt in carried_on else 0)
    alive = not doubtful or (None not in releases and view.kept_growing(doubtful))
    return Timeline(view, history, restarts, placed, carried_on, logged.points - landing, held, alive)


def _expects_restart(
    fault: Fault, later: Fault | None, reports: Sequence[JobReport], told: bool | None
) -> bool:
    # A job whose processes have all died has ridden out nothing, whatever it had yet to flush.
    if not later and reports and reports[-1].job.replaced and reports[-1].job.phase != "succeeded":
        return True
    crashed = any(report.job.crashed and (not later or report.time < later.struck_at) for report in reports)
    return fault.ends_processes or crashed if told is None else told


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
