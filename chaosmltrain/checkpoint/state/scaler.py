"""A loss scaler grows only after a run of good updates, and counts that run anew only at an overflow."""

import math

from chaosmltrain.checkpoint.state import counters
from chaosmltrain.checkpoint.state.crossing import Crossing, quoted
from chaosmltrain.evidence.parts import Parts, lost
from chaosmltrain.saves import roles

_TRACKER = "_growth_tracker"


def check(crossing: Crossing) -> Parts:
    across = crossing.across
    for name in across.start.content.numbers_of(roles.SCALER):
        if name.endswith(_TRACKER) and crossing.counts_steps and _breaks_its_rule(crossing, name):
            scales, runs = (
                across.numbers(each) or (0, 0) for each in (name.replace(_TRACKER, "scale"), name)
            )
            evidence = (
                f"The loss scale went from {scales[0]:.10g} to {scales[1]:.10g} and {quoted(name)} from "
                f"{runs[0]:g} to {runs[1]:g} {crossing.where}, which its rule does not allow."
            )
            return {"optimizer": lost("optimizer_state_lost", evidence)}
    return {}


def _breaks_its_rule(crossing: Crossing, tracker: str) -> bool:
    keys = (_TRACKER, "scale", "growth_interval", "growth_factor", "backoff_factor")
    found = [both for key in keys if (both := crossing.across.numbers(tracker.replace(_TRACKER, key)))]
    if len(found) < len(keys):
        return False
    (old_run, run), (old_scale, scale), (interval, _), (growth, _), (backoff, _) = found
    if min(old_scale, scale, interval, backoff) <= 0 or growth <= 1 or backoff >= 1:
        return False
    steps, counted = crossing.across.length, counters.updates(crossing)
    most = max(counted or 0, steps) + 1
    change = (math.log(scale) - math.log(old_scale)) / math.log(growth)
    # The updates that would lead there with no overflow.
    needed = change * interval + run - old_run
    if (counted or 1) - 1.5 < needed < (counted or most) + 1.5:
        return False
    # An overflow takes the scale down once, and an update from the run.
    growths = (old_run + most - run) // interval
    if run > most or change > growths + math.log(backoff) / math.log(growth) + 1e-6:
        return True
    # An overflow explains it, unless no update was skipped and the run is just that of a new scaler.
    return counted == steps and run == steps % interval
