"""What the logs show of a run as a whole, for the journal's summary, whichever probes ran."""

from dataclasses import replace

from chaosmltrain.activity.results import Result, to_json
from chaosmltrain.evidence.observations import Fault
from chaosmltrain.evidence.placing import derive
from chaosmltrain.evidence.timeline import Timeline, confirmed_by
from chaosmltrain.runs.run import Run
from chaosmltrain.training import costs
from chaosmltrain.training.diagnoses import unjudgeable
from chaosmltrain.training.fallback import missed_fallback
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
    confirmed = confirmed_by(*timelines)
    missed = {
        s.fault.number: why for each in timelines for s in each.strikes if (why := missed_fallback(each, s))
    }
    known = [replace(fault, confirmed_by_log=fault.number in confirmed) for fault in run.recorder.faults]
    return [replace(f, state="failed", reason=missed[f.number]) if f.number in missed else f for f in known]
