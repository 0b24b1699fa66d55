"""What follows from a restart that met a broken checkpoint: one that a fault tore, or that was damaged."""

from collections.abc import Sequence

from chaosmltrain.activity.results import FAIL, Verdict
from chaosmltrain.evidence.observations import Fault
from chaosmltrain.evidence.timeline import Strike, Timeline

_NO_FALL_BACK = ("not_restarted", "stalled", "exited_early", "restarted_from_scratch")
FALL_BACK_HINT = (
    "Check that a save gets its name only once it is whole, and that a resume tries the one before."
)


def missed_fallback(found: Timeline, strike: Strike) -> str | None:
    """Why a restart that should have gone back past a broken checkpoint shows nothing about that."""
    history, fault, number = found.history, strike.fault, strike.next_attempt
    if number is None or not (broken := fault.broken_checkpoint):
        return None
    name, how, earlier = broken["name"], broken["how"], broken["fallback_step"]
    if how == "torn":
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
    what = "which was damaged" if broken["how"] == "damaged" else "which the fault tore"
    return f"A resume picks {broken['name']}, {what}; the newest whole checkpoint is {broken['fallback']}."
