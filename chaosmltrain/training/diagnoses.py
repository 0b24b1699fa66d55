"""Say why there is no proof that the training came back, or fell back from a broken checkpoint. Pure."""

from collections.abc import Sequence

from chaosmltrain.activity.messages import counted
from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, Verdict
from chaosmltrain.evidence.log_view import LogView
from chaosmltrain.evidence.observations import Fault, JobState, doubt
from chaosmltrain.evidence.timeline import Strike, Timeline, confirmed_by, is_placed

# One may be a second preemption, or a group that restarts once more for a late member.
_RELAPSES_OF_A_LOOP = 2
# TCP doubles its pause between retransmissions, up to this.
_LONGEST_BACKOFF_SECONDS = 120
_NO_FALL_BACK = ("not_restarted", "stalled", "exited_early", "restarted_from_scratch")
FALL_BACK_HINT = (
    "Check that a save gets its name only once it is whole, and that a resume tries the one before."
)


def unjudgeable(view: LogView) -> Verdict | None:
    if seen := next((fault.unsafe_save for fault in view.faults if fault.unsafe_save), None):
        return Verdict(FAIL, seen, "unsafe_save")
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
    is_looping = len(found.relapses) >= _RELAPSES_OF_A_LOOP and not found.steady
    return _diagnose_relapses(found) if is_looping else None


def unconfirmed(found: Timeline, *others: Timeline) -> Verdict | None:
    shown = confirmed_by(found, *others)
    for fault in (strike.fault for strike in found.strikes):
        if not (fault.hit or fault.allow_unconfirmed or fault.number in shown):
            reason = (
                f"Nothing shows that {fault.action} touched the training: no restart in the log follows "
                "from it. Set `allow_unconfirmed` on the fault if you know that it did."
            )
            return Verdict(INCONCLUSIVE, reason)
    return None


def _diagnose_relapses(found: Timeline) -> Verdict:
    steps = " and again after ".join(str(each.last_step) for each in found.relapses[:_RELAPSES_OF_A_LOOP])
    reason = f"The training came back, but ended again by itself after step {steps}"
    if len(found.relapses) < _RELAPSES_OF_A_LOOP:
        return Verdict(INCONCLUSIVE, f"{reason}, and has not run long enough since: raise `timeout`.")
    return Verdict(FAIL, f"{reason}: it is in a crash loop.", "not_restarted")


def diagnose_ending(found: Timeline, job: JobState) -> Verdict | None:
    where = f"The log ends at step {found.history.last_step}"
    if job.phase == "failed":
        return Verdict(FAIL, f"{where} and the job is down for good: {job.detail}.", "not_restarted")
    if found.history.last_step == found.final_step:
        reason = f"{where}, as before the fault, and the job has finished: preempt it earlier."
        return Verdict(INCONCLUSIVE, reason)
    if not found.caught_up:
        return Verdict(FAIL, f"{where}, with no progress since the fault: {job.detail}.", "exited_early")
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
    return Verdict(FAIL, f"{reason}{f': {found.job.detail}' if found.job else ''}.", "stalled")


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
        if found.came_back and found.caught_up:
            return None
        if quiet:
            return Verdict(FAIL, f"The training came back, then stopped logging at step {step}.", "stalled")
        if not found.steady:
            return _diagnose_relapses(found)
        reason = f"After {waited} the log is at step {step}, not past {found.final_step}: raise `timeout`."
        return Verdict(INCONCLUSIVE, reason)
    if found.history.points > found.strikes[-1].points_landed and not quiet:
        reason = (
            f"The log went on to step {step}, but shows no restart: "
            "set `expect_restart` to false if the job rides out this fault, or give `restart_step`."
        )
        return Verdict(INCONCLUSIVE, reason)
    if launches:
        times = counted(launches, "time")
        reason = f"The trainer was relaunched {times}, but logged nothing after step {step} in {waited}."
        return Verdict(FAIL, reason, "stalled")
    if not expected:
        return Verdict(FAIL, f"The training logged nothing after step {step} in {waited}.", "stalled")
    detail = f": {found.job.detail}" if found.job else ""
    return Verdict(FAIL, f"No new attempt followed step {step} in {waited}{detail}.", "not_restarted")


def missed_fallback(found: Timeline, strike: Strike) -> str | None:
    """Why a restart that should have gone back past a broken checkpoint shows nothing about that."""
    history, fault, number = found.history, strike.fault, strike.next_attempt
    if number is None or not (broken := fault.broken_checkpoint):
        return None
    name, how, earlier = broken["name"], broken["how"], broken["fallback_step"]
    if how in ("torn", "whole"):
        return None  # The storage showed it.
    if number in found.carried_on:
        return f"The training did not restart, so it never met {name}."
    if earlier is None or history.step_unit != "step":
        return _unshown(fault, "the log and the checkpoints do not both count steps")
    first = history.attempts[number].first_step
    resumed_from = first - history.attempts[number - 1].stride
    # A log and a checkpoint may count one apart.
    if resumed_from <= earlier + (broken["step"] != earlier + 1):
        is_sparse = broken["step"] is not None and earlier < broken["step"] < first
        return _unshown(fault, f"a resume from either would log step {first} first") if is_sparse else None
    went_on = f"The training went on from step {first}, not from {broken['fallback']}"
    if how == "aimed":
        return f"{went_on}, so the other tool struck after {name} was written."
    return f"{went_on}: it loaded the damaged {name} or a later save, so the fall-back was not tested."


def _unshown(fault: Fault, why: str) -> str | None:
    if fault.allow_unconfirmed:
        return None
    broken = fault.broken_checkpoint
    question = (
        f"the other tool struck while {broken['name']} was being written"
        if broken["how"] == "aimed"
        else f"the training fell back from {broken['name']} to {broken['fallback']}"
    )
    way_out = f"To accept that, set `allow_unconfirmed` on {fault.action}."
    return f"The steps do not show whether {question}: {why}. {way_out}"


def broken_checkpoint_to_blame(verdict: Verdict, faults: Sequence[Fault]) -> str | None:
    landed = [fault for fault in faults if fault.state == "landed"]
    broken = landed[-1].broken_checkpoint if landed else {}
    if verdict.status != FAIL or verdict.cause not in _NO_FALL_BACK or not broken.get("picked"):
        return None
    if broken["how"] == "torn":
        return None  # That has a cause of its own.
    what = "which was damaged" if broken["how"] == "damaged" else "which the other tool may have torn"
    return f"A resume picks {broken['name']}, {what}; the newest whole checkpoint is {broken['fallback']}."
