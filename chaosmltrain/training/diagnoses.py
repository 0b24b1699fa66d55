"""Say why the wait for the training to come back ended without proof. Pure."""

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, Verdict, counted
from chaosmltrain.evidence.log_view import LogView
from chaosmltrain.evidence.observations import Fault, JobState, doubt
from chaosmltrain.evidence.placing import is_placed
from chaosmltrain.evidence.timeline import Timeline, confirmed_by
from chaosmltrain.training.fallback import missed_fallback

# One may be a second preemption, or a group that restarts once more for a late member.
_RELAPSES_OF_A_LOOP = 2
# TCP doubles its pause between retransmissions, up to this.
_LONGEST_BACKOFF_SECONDS = 120


def unjudgeable(view: LogView) -> Verdict | None:
    if reason := doubt(view.faults):
        return Verdict(INCONCLUSIVE, reason)
    for fault in view.faults:
        if fault.state == "landed" and not fault.latent and not is_placed(fault, view):
            advice = "probe that log before the fault, or pass it to the fault as `log`."
            return Verdict(INCONCLUSIVE, f"{fault.action} could not be placed in {view.key}: {advice}")
    return None


def beyond_hope(found: Timeline) -> Verdict | None:
    """What no further waiting can change."""
    if why := next(filter(None, (missed_fallback(found, strike) for strike in found.strikes)), None):
        return Verdict(INCONCLUSIVE, why)
    if found.job and found.job.phase == "failed":
        return diagnose_ending(found, found.job)
    return (
        _diagnose_relapses(found) if len(found.relapses) >= _RELAPSES_OF_A_LOOP and not found.steady else None
    )


def unconfirmed(found: Timeline, *others: Timeline) -> Verdict | None:
    shown = confirmed_by(found, *others)
    for fault in (strike.fault for strike in found.strikes):
        if not (fault.hit or fault.allow_unconfirmed or fault.number in shown):
            reason = (
                f"Nothing shows that {fault.action} touched the training: the log has no restart after it. "
                "Set `allow_unconfirmed` on the fault if you know that it did."
            )
            return Verdict(INCONCLUSIVE, reason)
    return None


def _diagnose_relapses(found: Timeline) -> Verdict:
    steps = " and ".join(str(relapse.last_step) for relapse in found.relapses[:_RELAPSES_OF_A_LOOP])
    reason = f"The training came back, but ended again by itself after step {steps}"
    if len(found.relapses) < _RELAPSES_OF_A_LOOP:
        return Verdict(INCONCLUSIVE, f"{reason}, and has not run long enough since: raise `timeout`.")
    return Verdict(FAIL, f"{reason}: it is in a crash loop.", cause="not_restarted")


def diagnose_ending(found: Timeline, job: JobState) -> Verdict | None:
    where = f"The log ends at step {found.history.last_step}"
    if job.phase == "failed":
        return Verdict(FAIL, f"{where} and the job is down for good: {job.detail}.", cause="not_restarted")
    if found.history.last_step == found.final_step:
        reason = f"{where}, as before the fault, and the job has finished: preempt it earlier."
        return Verdict(INCONCLUSIVE, reason)
    if not found.caught_up:
        return Verdict(
            FAIL, f"{where}, with no progress since the fault: {job.detail}.", cause="exited_early"
        )
    if found.transient_faults and not found.alive:
        reason = (
            f"{where}, too soon to tell whether the job outlasted {found.transient_faults[-1].action} "
            f"or gave up: {job.detail}."
        )
        return Verdict(INCONCLUSIVE, reason)
    return None


def _diagnose_transient(fault: Fault, now: float, waited: str) -> Verdict | None:
    """Has the job had its chance to recover?"""
    if fault.released_at is None:
        reason = (
            f"After {waited}, {fault.action} is still in effect: set `timeout` well above its `duration`."
        )
        return Verdict(INCONCLUSIVE, reason)
    since, held = now - fault.released_at, fault.released_at - (fault.landed_at or fault.struck_at)
    if since < min(held, _LONGEST_BACKOFF_SECONDS):
        reason = f"{fault.action} ended only {since:.0f} s ago, too recently to judge: raise `timeout`."
        return Verdict(INCONCLUSIVE, reason)
    return None


def _diagnose_doubt(found: Timeline, quiet: bool, waited: str) -> Verdict:
    step = found.history.last_step
    if not quiet:
        reason = f"After {waited} the log is at step {step}, but has yet to grow steadily: raise `timeout`."
        return Verdict(INCONCLUSIVE, reason)
    if found.transient_faults:
        reason = (
            f"{found.transient_faults[-1].action} is over, but the training did not go on from step {step}"
        )
    else:
        reason = f"The training did not carry on: its log stopped at step {step}, just after the fault"
    return Verdict(FAIL, f"{reason}{f': {found.job.detail}' if found.job else ''}.", cause="stalled")


def diagnose_wait(found: Timeline, seconds: float) -> Verdict | None:
    step, waited = found.history.last_step, f"{seconds:g} s"
    quiet, expected = found.view.is_quiet(seconds), found.strikes[-1].expects_restart
    launches = found.job.launches if found.job else None
    if not found.alive:
        for fault in found.transient_faults:
            if too_early := _diagnose_transient(fault, found.view.now, waited):
                return too_early
        if found.next_attempt is not None or not expected:
            return _diagnose_doubt(found, quiet, waited)
    if found.next_attempt is not None:
        if quiet:
            return Verdict(
                FAIL, f"The training came back, then stopped logging at step {step}.", cause="stalled"
            )
        if not found.steady:
            return _diagnose_relapses(found)
        if found.caught_up:
            return None
        reason = f"After {waited} the log is at step {step}, not past {found.final_step}: raise `timeout`."
        return Verdict(INCONCLUSIVE, reason)
    if found.points_since and not quiet:
        reason = (
            f"The log went on to step {step}, but shows no restart: "
            "set `expect_restart` to false if the job rides out this fault, or give `restart_step`."
        )
        return Verdict(INCONCLUSIVE, reason)
    if launches:
        times = counted(launches, "time")
        reason = f"The trainer was relaunched {times}, but logged nothing after step {step} in {waited}."
        return Verdict(FAIL, reason, cause="stalled")
    if not expected:
        return Verdict(FAIL, f"The training logged nothing after step {step} in {waited}.", cause="stalled")
    detail = f": {found.job.detail}" if found.job else ""
    return Verdict(FAIL, f"No new attempt followed step {step} in {waited}{detail}.", cause="not_restarted")
