"""What follows from a restart that met a broken checkpoint: one that a fault tore, or that was damaged."""

from collections.abc import Iterable

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, Result, result
from chaosmltrain.logs.history import History
from chaosmltrain.runs.current import current_run
from chaosmltrain.runs.ledger import Fault

_NO_FALL_BACK = ("not_restarted", "stalled", "exited_early", "restarted_from_scratch")
_HINT = "Check that a save gets its name only once it is whole, and that a resume tries the one before."


def missed_fallback(
    history: History, comebacks: Iterable[tuple[Fault, int | None]], carried_on: frozenset[int]
) -> Result | None:
    """Fail the first fault whose restart should have gone back past a broken checkpoint, and did not."""
    for fault, number in comebacks:
        if number is None or not fault.broken_checkpoint:
            continue
        if why := _why_untested(history, fault, number, number in carried_on):
            fault.state, fault.reason = "failed", why
            return result(INCONCLUSIVE, why, cause=None)
    return None


def _why_untested(history: History, fault: Fault, number: int, carried_on: bool) -> str | None:
    broken = fault.broken_checkpoint
    name, how, earlier = broken["name"], broken["how"], broken["fallback_step"]
    if how == "torn":
        return None  # The storage showed it.
    if carried_on:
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


def blame_checkpoint(verdict: Result) -> Result:
    """The `reason` and `hint` that replace a failure's own, if a broken checkpoint explains it."""
    landed = [fault for fault in current_run().faults if fault.state == "landed"]
    broken = landed[-1].broken_checkpoint if landed else {}
    if verdict["status"] != FAIL or verdict.get("cause") not in _NO_FALL_BACK or not broken.get("picked"):
        return {}
    what = "which was damaged" if broken["how"] == "damaged" else "which the fault tore"
    reason = f"A resume picks {broken['name']}, {what}; the newest whole checkpoint is {broken['fallback']}."
    return {"reason": f"{verdict['reason']} {reason}", "hint": _HINT}
