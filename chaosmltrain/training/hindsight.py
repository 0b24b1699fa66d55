"""What the logs show of a run as a whole, for the journal's summary, whichever probes ran."""

from dataclasses import replace
from itertools import starmap

from chaosmltrain.activity.results import Result, to_json
from chaosmltrain.evidence.observations import Fault
from chaosmltrain.evidence.timeline import Timeline, confirmed_by, derive
from chaosmltrain.runs.run import Run
from chaosmltrain.training import costs
from chaosmltrain.training.diagnoses import missed_fallback, unjudgeable
from chaosmltrain.training.thinning import thinned_curve


def picture(run: Run, with_curve: bool) -> Result:
    """The curve and the costs in the first log that can be read."""
    for view in run.logs.look():
        found = Timeline(view, view.history, range(0)) if unjudgeable(view) else derive(view)
        curve = {"curve": to_json(thinned_curve(found.history))} if with_curve else {}
        return {**curve, "costs": to_json(costs.measure(found))}
    return {}


def faults(run: Run) -> list[Fault]:
    """Each with whether a log confirms it, and failed if its restart never met the checkpoint it broke."""
    timelines = [derive(view) for watch in run.logs.all() if (view := watch.view())]
    confirmed, strikes = confirmed_by(*timelines), [(t, s) for t in timelines for s in t.strikes]

    def settled(fault: Fault) -> Fault:
        restarts = [(t, s) for t, s in strikes if s.fault.number == fault.number and s.next_attempt]
        # One log that shows the fall-back is enough.
        if (misses := list(starmap(missed_fallback, restarts))) and all(misses):
            fault = replace(fault, state="failed", reason=str(misses[0]))
        return replace(fault, confirmed_by_log=fault.number in confirmed)

    return list(map(settled, run.recorder.faults))
