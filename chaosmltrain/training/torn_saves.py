"""What a fault in mid-save has shown of the way that the job saves. Pure."""

from dataclasses import replace

from chaosmltrain.activity.results import FAIL, Verdict
from chaosmltrain.evidence.parts import ENDINGS, Part, lost
from chaosmltrain.evidence.timeline import Strike, Timeline

UNSAFE = "unsafe_save"
_OUTCOMES = {
    "not_restarted": "did not come back",
    "stalled": "hung",
    "exited_early": "exited",
    "restarted_from_scratch": "began from scratch",
}


def _blame(strike: Strike, cause: str | None) -> Part | None:
    torn = strike.fault.broken_checkpoint
    if not (torn.get("how") == "torn" and torn["picked"] and cause in _OUTCOMES):
        return None
    other = f"although {torn['fallback']} is whole" if torn["fallback"] else "with no other to go back to"
    return lost(
        UNSAFE,
        f"A resume picks {torn['name']}, which the fault tore, and the job {_OUTCOMES[cause]}, {other}.",
    )


def at_the_end(found: Timeline, trouble: Verdict | None) -> Part | None:
    """A job that got past the fault had survived the torn save, whatever became of it later."""
    if not (found.strikes and trouble and trouble.cause in ENDINGS) or found.caught_up:
        return None
    return _blame(found.strikes[-1], trouble.cause)


def blamed(found: Timeline, trouble: Verdict | None) -> Verdict | None:
    """Why the job did not come back, put down to the torn save if that explains it."""
    if trouble and (part := at_the_end(found, trouble)):
        return Verdict(FAIL, f"{part.evidence} {trouble.reason}", UNSAFE)
    return trouble


def at_restart(found: Timeline, number: int, progress: Part, saving: Part) -> Part:
    """`saving`, with what became of a save that was torn just before that attempt."""
    strike = next((each for each in reversed(found.strikes) if each.next_attempt == number), None)
    torn = strike.fault.broken_checkpoint if strike else {}
    if torn.get("how") == "whole" and not saving.cause:
        whole = f"{torn['name']} got its name only once it was whole, so no kill can tear it."
        return replace(saving, evidence=f"{whole} {saving.evidence}")
    if not strike or torn.get("how") != "torn":
        return saving
    if progress.cause == "restarted_from_scratch":
        return _blame(strike, progress.cause) or saving
    if progress.cause or saving.cause or number in found.carried_on:
        return saving
    attempts, step = found.history.attempts, torn["fallback_step"]
    resumed_from = attempts[number].first_step - attempts[number - 1].stride
    if step is not None and found.history.step_unit == "step" and resumed_from > step + 1:
        return saving  # Another worker must have finished the save.
    survived = f"The fault tore {torn['name']}, and the job resumed from {torn['fallback']}."
    return replace(saving, evidence=f"{survived} {saving.evidence}")
