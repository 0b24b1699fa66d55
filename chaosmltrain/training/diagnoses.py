"""Say why the wait for a comeback ended without proof."""

import time

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, Result, counted, result
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.evidence.jobs import JobState
from chaosmltrain.runs.ledger import Fault
from chaosmltrain.training.comeback import Aftermath

# One may be a second preemption, or a group that restarts once more for a late member.
RELAPSES_OF_A_LOOP = 2
# TCP doubles its pause between retransmissions, up to this.
_LONGEST_BACKOFF_SECONDS = 120


def unconfirmed(faults: list[Fault]) -> Result | None:
    for fault in faults:
        if not (fault.hit or fault.allow_unconfirmed or fault.confirmed_by_log):
            reason = (
                f"Nothing shows that {fault.action} touched the training: the log has no restart after it. "
                "Set `allow_unconfirmed` on the fault if you know that it did."
            )
            return result(INCONCLUSIVE, reason, cause=None)
    return None


def diagnose_relapses(found: Aftermath) -> Result:
    steps = " and ".join(str(relapse.last_step) for relapse in found.relapses[:RELAPSES_OF_A_LOOP])
    reason = f"The training came back, but ended again by itself after step {steps}"
    if len(found.relapses) < RELAPSES_OF_A_LOOP:
        return result(
            INCONCLUSIVE, f"{reason}, and has not run long enough since: raise `timeout`.", cause=None
        )
    return result(FAIL, f"{reason}: it is in a crash loop.", cause="not_restarted")


def diagnose_ending(found: Aftermath, job: JobState) -> Result | None:
    where = f"The log ends at step {found.history.last_step}"
    if job.phase == "failed":
        return result(FAIL, f"{where} and the job is down for good: {job.detail}.", cause="not_restarted")
    if found.history.last_step == found.final_step:
        reason = f"{where}, as before the fault, and the job has finished: preempt it earlier."
        return result(INCONCLUSIVE, reason, cause=None)
    if not found.caught_up:
        return result(FAIL, f"{where}, with no progress since the fault: {job.detail}.", cause="exited_early")
    if found.spells and not found.alive:
        reason = (
            f"{where}, too soon to tell whether the job outlasted {found.spells[-1].action} "
            f"or gave up: {job.detail}."
        )
        return result(INCONCLUSIVE, reason, cause=None)
    return None


def _diagnose_spell(fault: Fault, waited: str) -> Result | None:
    """Has the job had its chance to recover?"""
    if fault.released_at is None:
        reason = (
            f"After {waited}, {fault.action} is still in effect: set `timeout` well above its `duration`."
        )
        return result(INCONCLUSIVE, reason, cause=None)
    since, held = time.time() - fault.released_at, fault.released_at - (fault.landed_at or fault.struck_at)
    if since < min(held, _LONGEST_BACKOFF_SECONDS):
        reason = f"{fault.action} ended only {since:.0f} s ago, too recently to judge: raise `timeout`."
        return result(INCONCLUSIVE, reason, cause=None)
    return None


def _diagnose_doubt(found: Aftermath, quiet: bool, waited: str) -> Result:
    step = found.history.last_step
    if not quiet:
        reason = f"After {waited} the log is at step {step}, but has yet to grow steadily: raise `timeout`."
        return result(INCONCLUSIVE, reason, cause=None)
    if found.spells:
        reason = f"{found.spells[-1].action} is over, but the training did not go on from step {step}"
    else:
        reason = f"The training did not carry on: its log stopped at step {step}, just after the fault"
    return result(FAIL, f"{reason}{f': {found.job.detail}' if found.job else ''}.", cause="stalled")


def diagnose_wait(found: Aftermath, quiet: bool, deadline: Deadline, expected: bool) -> Result | None:
    step, waited = found.history.last_step, f"{deadline.seconds:g} s"
    launches = found.job.launches if found.job else None
    if not found.alive:
        if early := next(filter(None, (_diagnose_spell(fault, waited) for fault in found.spells)), None):
            return early
        if found.comeback is not None or not expected:
            return _diagnose_doubt(found, quiet, waited)
    if found.comeback is not None:
        if quiet:
            return result(
                FAIL, f"The training came back, then stopped logging at step {step}.", cause="stalled"
            )
        if not found.steady:
            return diagnose_relapses(found)
        if found.caught_up:
            return None
        reason = f"After {waited} the log is at step {step}, not past {found.final_step}: raise `timeout`."
        return result(INCONCLUSIVE, reason, cause=None)
    if found.points_since and not quiet:
        reason = (
            f"The log went on to step {step}, but shows no restart: "
            "set `expect_restart` to false if the job rides out this fault, or give `restart_step`."
        )
        return result(INCONCLUSIVE, reason, cause=None)
    if launches:
        times = counted(launches, "time")
        reason = f"The trainer was relaunched {times}, but logged nothing after step {step} in {waited}."
        return result(FAIL, reason, cause="stalled")
    if not expected:
        return result(FAIL, f"The training logged nothing after step {step} in {waited}.", cause="stalled")
    detail = f": {found.job.detail}" if found.job else ""
    return result(FAIL, f"No new attempt followed step {step} in {waited}{detail}.", cause="not_restarted")
