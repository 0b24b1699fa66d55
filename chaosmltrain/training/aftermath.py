"""Place a run's faults in a log, and wait for proof that the training came back.

The dying attempt's last points, a running process and exit code 0 prove nothing. Proof is a new attempt that
gets past the old one's final step. An attempt is new if the log shows it, or if the log grows after the
platform has said that every old process is gone and another has started. Where no new attempt is expected, or
the fault passes by itself, the log must also keep growing afterwards: a stuck or dead job can still flush.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from chaosmltrain.activity.results import INCONCLUSIVE, result
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.evidence.jobs import JobState
from chaosmltrain.logs.history import History
from chaosmltrain.runs.current import current_run
from chaosmltrain.runs.ledger import Fault
from chaosmltrain.runs.log_watch import LogWatch
from chaosmltrain.training.comeback import Aftermath, Strike
from chaosmltrain.training.diagnoses import (
    RELAPSES_OF_A_LOOP,
    diagnose_ending,
    diagnose_relapses,
    diagnose_wait,
    unconfirmed,
)
from chaosmltrain.training.fallback import missed_fallback
from chaosmltrain.training.spells import is_spell, points_at_release

# With fewer points during a fault that passes, its beginning and its end are judged as one.
_POINTS_BETWEEN_SEAMS = 16


def await_aftermath(
    watch: LogWatch,
    deadline: Deadline,
    expect_restart: bool | None = None,
    restart_step: int | None = None,
    enough: Callable[[Aftermath], bool] = lambda aftermath: aftermath.caught_up,
) -> Aftermath:
    """With no fault recorded, the log as it stands. After one, wait until there is `enough`."""
    run = current_run()
    watch.await_points(deadline)
    for _ in deadline.polls("the training to come back", watch.interval):
        faults = run.faults
        if faults and faults[-1].state == "started":
            continue
        if doubt := run.doubt() or _unplaced(faults, watch):
            history = watch.read()
            return Aftermath(history, range(0), trouble=result(INCONCLUSIVE, doubt, cause=None))
        found = _place(watch, faults, expect_restart, restart_step)
        comebacks = [(strike.fault, strike.comeback) for strike in found.strikes]
        if missed := missed_fallback(found.history, comebacks, found.carried_on):
            return replace(found, trouble=missed)
        if found.job and found.job.phase == "failed":
            return replace(found, trouble=diagnose_ending(found, found.job))
        if len(found.relapses) >= RELAPSES_OF_A_LOOP and not found.steady:
            return replace(found, trouble=diagnose_relapses(found))
        if not faults or (found.comeback is not None and found.alive and found.steady and enough(found)):
            return replace(found, trouble=unconfirmed(faults))
        if found.job and found.job.ended:
            return replace(found, trouble=diagnose_ending(found, found.job) or unconfirmed(faults))
    if faults[-1].state == "started":
        reason = f"{faults[-1].action} had not landed after {deadline.seconds:g} s."
        return Aftermath(watch.read(), range(0), trouble=result(INCONCLUSIVE, reason, cause=None))
    expected = _expects(faults[-1], expect_restart) or _is_gone(found.job)
    trouble = diagnose_wait(found, watch.is_quiet(deadline.seconds), deadline, expected)
    return replace(found, trouble=trouble or unconfirmed(faults))


def _expects(fault: Fault, expect_restart: bool | None) -> bool:
    return fault.ends_processes if expect_restart is None else expect_restart


def _is_gone(job: JobState | None) -> bool:
    """A job whose processes have all died has ridden out nothing, whatever it had yet to flush."""
    return job is not None and job.replaced and job.phase != "succeeded"


def _unplaced(faults: list[Fault], watch: LogWatch) -> str | None:
    for fault in faults:
        if fault.state == "landed" and "landed" not in fault.logs.get(watch.source.key, {}):
            return (
                f"{fault.action} could not be placed in {watch.source.key}: "
                "probe that log before the fault, or pass it to the fault as `log`."
            )
    return None


def _place(
    watch: LogWatch, faults: list[Fault], expect_restart: bool | None, restart_step: int | None
) -> Aftermath:
    run = current_run()
    faults = [fault for fault in faults if fault.state == "landed"]
    # The platform is asked first, so that the log is read with all that an ended process wrote.
    jobs = [run.witnesses[fault.number]() if fault.number in run.witnesses else None for fault in faults]
    logged = watch.read()
    told = [] if restart_step is None else [_index_after_step(logged, restart_step)]
    shown = logged.split_at(told).starts[1:]
    marks = [fault.logs[watch.source.key] for fault in faults]
    strikes = [logged.index_after(mark["struck"]) for mark in marks]
    landings = [logged.index_after(mark["landed"]) for mark in marks]

    spells = [fault for fault in faults if is_spell(fault)]
    releases = {fault.number: points_at_release(fault, watch) for fault in spells}

    cuts, ridden_out, proof_from = list(told), set(), list(strikes)
    windows = pairwise([*strikes, logged.points])
    for n, (fault, job, landing, (strike, next_strike)) in enumerate(
        zip(faults, jobs, landings, windows, strict=False)
    ):
        if any(strike <= start < next_strike for start in shown):
            fault.confirmed_by_log = True
        elif _came_back(watch, fault, job, logged.points):
            cuts.append(landing)
        elif not _expects(fault, expect_restart) and not (fault is faults[-1] and _is_gone(job)):
            release = releases.get(fault.number)
            if release is not None and landing <= release < next_strike:
                proof_from[n] = release
                ridden_out.add(release)
            if proof_from[n] != release or release - landing >= _POINTS_BETWEEN_SEAMS:
                ridden_out.add(landing)
    history = logged.split_at([*cuts, *ridden_out])

    earliest = logged.index_after(watch.first_look) + 1 if run.is_drill else 0
    first = _first_attempt_from(history, min([earliest, *strikes, *told]))
    restarts = range(first or len(history.attempts), len(history.attempts))
    if not faults:
        return Aftermath(history, restarts)
    comebacks = [_first_attempt_from(history, index) for index in proof_from]
    carried_on = frozenset(n for n in restarts if history.starts[n] in ridden_out.difference(shown))
    struck = tuple(map(Strike, faults, jobs, comebacks, strikes, map(is_spell, faults)))
    held = max((logged.points if end is None else end for end in releases.values()), default=0)
    doubtful = max(held, landings[-1] if comebacks[-1] in carried_on else 0)
    alive = not doubtful or (None not in releases.values() and watch.kept_growing(doubtful))
    return Aftermath(history, restarts, struck, carried_on, logged.points - landings[-1], held, alive)


def _came_back(watch: LogWatch, fault: Fault, job: JobState | None, points: int) -> bool:
    if job is None or not job.replaced:
        return False
    known = watch.replaced_at.setdefault(fault.number, points)
    superseded = fault is not current_run().faults[-1]
    return job.launches != 0 and (points > known or job.ended or superseded)


def _index_after_step(history: History, step: int) -> int:
    for number, attempt in enumerate(history.attempts):
        if attempt.last_step >= step:
            return history.index_after({"attempt": number, "step": step})
    return history.points


def _first_attempt_from(history: History, index: int) -> int | None:
    return next((number for number, start in enumerate(history.starts) if number and start >= index), None)
