"""A drill as one rank's own log shows it, and which rank can speak for the job. Pure."""

from dataclasses import replace

from chaosmltrain.evidence.log_view import JobReport, LogView
from chaosmltrain.evidence.observations import Fault, JobState

# One rank has left another behind once it is this many points ahead.
POINTS_AHEAD = 10


def own_view(view: LogView, rank: int) -> LogView:
    """The faults are placed in that rank's points, and the platform speaks of that worker."""
    own, began = view.ranks[rank], view.sightings[0].time
    faults = tuple(_placed(own, fault) if began <= fault.struck_at else fault for fault in own.faults)
    spared = {f.number for f in faults if (job := _job_since(own, f)) and _spares(job, rank)}
    return replace(
        own,
        first_look=own.first_look and own.history.position_at(own.sightings[0].points),
        faults=tuple(replace(f, ends_processes=False) if f.number in spared else f for f in faults),
        reports=tuple(_about(own, report) for report in own.reports),
        ranks=view.ranks,
    )


def _placed(own: LogView, fault: Fault) -> Fault:
    """The logs are read just before each of these times is noted."""
    times = {"struck": fault.struck_at, "landed": fault.landed_at}
    marks = {
        when: own.history.position_at(own.points_at(times[when] or 0)) for when in fault.logs.get(own.key, {})
    }
    return replace(fault, logs={own.key: marks})


def _job_since(view: LogView, fault: Fault) -> JobState | None:
    return next((report.job for report in reversed(view.reports) if report.fault == fault.number), None)


def _spares(job: JobState, rank: int | None) -> bool:
    worker = job.worker(rank)
    return bool(job.workers) and not job.replaced and (worker is None or worker.phase == "old")


def _about(own: LogView, report: JobReport) -> JobReport:
    job = report.job
    if (worker := job.worker(own.rank)) and worker.phase != "old":
        job = replace(job, replaced=True, launches=0 if worker.phase == "gone" else job.launches or 1)
    return report._replace(job=job, points=own.points_at(report.time))


def points_ahead(one: LogView, other: LogView) -> int:
    return one.history.attempts[-1].points_after(other.history.last_step)


def speaker(view: LogView, expect_restart: bool | None) -> LogView:
    """The log as it is followed, unless its rank missed the restart, or the job has gone on without it."""
    others = [rank for rank in view.ranks if rank != view.rank]
    if view.rank is None or not others or not view.first_look:
        return view
    fault = next((f for f in reversed(view.faults) if f.landed_at and not f.latent), None)
    if fault and (fault.ends_processes if expect_restart is None else expect_restart):
        able = _restarted_instead(view, fault, others)
    else:
        is_silent = view.has_stopped
        able = [n for n in others if is_silent and points_ahead(view.ranks[n], view) > POINTS_AHEAD]
    return own_view(view, able[0]) if able else view


def _restarted_instead(view: LogView, fault: Fault, others: list[int]) -> list[int]:
    def points_of_new_attempt(log: LogView) -> int:
        is_new = log.history.starts[-1] >= log.points_at(fault.struck_at) > 0
        return len(log.history.attempts[-1]) if is_new else 0

    if (job := _job_since(view, fault)) and _spares(job, view.rank):
        return [n for n in others if view.ranks[n].points_at(fault.struck_at) and not _spares(job, n)]
    if points_of_new_attempt(view):
        return []
    return [n for n in others if points_of_new_attempt(view.ranks[n]) > POINTS_AHEAD]
