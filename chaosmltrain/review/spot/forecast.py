"""From a report and the user's terms to a forecast, or to the reason why there is none. Pure."""

from dataclasses import replace

from chaosmltrain.activity.messages import time_span
from chaosmltrain.activity.results import PASS
from chaosmltrain.review import wording
from chaosmltrain.review.report import Forecast, Input, Outlook, Report
from chaosmltrain.review.spot.model import SpotJob
from chaosmltrain.review.spot.terms import DAY, Terms, flag, gather

_ASSUMPTIONS = (
    "The real job saves and restarts as fast as these times say, and never runs out of restarts.",
    "Nodes are preempted independently, at a steady rate, also during saves and restarts. Any one stops the "
    "whole job until it is replaced, and the others are billed meanwhile.",
    "A save pauses the training, and a preemption loses all since the last complete one.",
    "On-demand nodes lose no time at all, and the discount is on the whole price of a node.",
)
_WARNED = (
    "The trainer saved on the warning in this drill. Only the figures with the warning count on that: they "
    "need every warning to come, and to last as long as a save."
)
_CURVE_POINTS = 80


def forecast(report: Report, terms: Terms, whole_drill: bool = False) -> Forecast:
    if report.status != PASS:
        return Forecast("No forecast: it needs a drill that passed.")
    inputs = gather(report, terms, whole_drill)
    known = {name: each.value for name, each in inputs.items() if each.value is not None}
    if absent := [each for each in inputs.values() if each.value is None]:
        return _lacking(absent)
    times = (known[name] for name in ("save_time", "restart_time", "node_wait"))
    job = SpotJob(terms.nodes, terms.preemption_rate, *times)
    current = replace(job, interval=known.get("checkpoint_interval"))
    warned = report.timings.saved_on_warning
    outlooks = {"current": _outlook(current, terms)} if current.interval else {}
    outlooks["best"] = _outlook(job, terms)
    if warned:
        outlooks["with_warning"] = _outlook(current, terms, saves_on_warning=True)
    rate = current.break_even_rate(terms.discount)
    return Forecast(
        _reason(outlooks),
        spot_pays=outlooks.get("current", outlooks["best"]).pays,
        outlooks=outlooks,
        seconds_between_preemptions=job.seconds_between_preemptions,
        break_even_preemptions_per_node_day=None if rate is None else rate * DAY,
        inputs=tuple(inputs.values()),
        assumptions=(*_ASSUMPTIONS, *[_WARNED] * warned),
        curve=_curve(job, [outlook.interval_seconds for outlook in outlooks.values()]),
        break_even_goodput=(1 - terms.discount) * job.availability,
    )


def _lacking(absent: list[Input]) -> Forecast:
    wants = "; ".join(f"{each.detail}, so give `{flag(each.argument)}`" for each in absent)
    return Forecast(f"No forecast: {wants}.", missing=tuple(each.argument for each in absent))


def _outlook(job: SpotJob, terms: Terms, saves_on_warning: bool = False) -> Outlook:
    return Outlook(
        job.interval or job.best_interval,
        job.goodput(saves_on_warning),
        job.cost_ratio(terms.discount, saves_on_warning),
        job.break_even_discount(saves_on_warning),
    )


def _reason(outlooks: dict[str, Outlook]) -> str:
    best = outlooks["best"]
    now = outlooks.get("current", best)
    interval = f"a checkpoint every {time_span(now.interval_seconds)}"
    price = f"a useful hour costs {wording.measure('cost_ratio', now.cost_ratio)} of the on-demand price"
    reason = f"Spot {'pays' if now.pays else 'does not pay'}: with {interval}, {price}."
    if now.pays:
        return reason
    if best.pays:
        return f"{reason} It would pay with one every {time_span(best.interval_seconds)}."
    if "with_warning" in outlooks and outlooks["with_warning"].pays:
        return f"{reason} It would pay if the trainer saved on every warning."
    return f"{reason} No interval changes that."


def _curve(job: SpotJob, marked: list[float]) -> tuple[tuple[float, float], ...]:
    """The goodput at intervals on both sides of the best one, evenly spaced on a logarithmic axis."""
    # Where preemptions are rare, the top is so flat that only these ends show it to be one.
    low = min(job.best_interval / 15, min(marked) / 2, max(job.save * 2, job.best_interval / 200))
    high = max(
        job.best_interval * 15, max(marked) * 2, min(job.seconds_between_preemptions, job.best_interval * 200)
    )
    intervals = [low * (high / low) ** (n / _CURVE_POINTS) for n in range(_CURVE_POINTS + 1)]
    return tuple((interval, replace(job, interval=interval).goodput()) for interval in intervals)
