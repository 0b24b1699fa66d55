"""Take what a report shows out of our probes' results. Pure, and lenient: it never decides a verdict."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from chaosmltrain.activity.messages import listed
from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, from_json, mapping, number
from chaosmltrain.evidence import results
from chaosmltrain.review import wording
from chaosmltrain.review.journal import Json, mappings, text
from chaosmltrain.review.report import (
    NOT_RUN,
    WORST_FIRST,
    Attempt,
    Check,
    Figure,
    Restart,
    Saved,
    Timings,
    Training,
)

_TOLD_ELSEWHERE = ("status", "reason", "cause", "hint", "fault", "faults", "dry_run", "points_needed")
_BROKEN = ("torn", "damaged")
_LONGEST_LIST = 12
_MOST_RESTARTS = 8


def measurements(result: Json) -> tuple[tuple[str, str], ...]:
    """A result's single values and short lists, ready to show."""
    restarts, found = mappings(result.get("restarts")), []
    for key, value in {**(restarts[0] if len(restarts) == 1 else {}), **result}.items():
        values = value if isinstance(value, list) else [value]
        if key not in _TOLD_ELSEWHERE and values and all(isinstance(v, str | int | float) for v in values):
            shown = listed((wording.measure(key, item) for item in values), most=_LONGEST_LIST)
            found.append((wording.label(key), shown))
    return tuple(found)


def inner_checks(found: results.Continuity | results.Audit | None) -> tuple[Check, ...]:
    """An audit's findings, or the restarts if there are several."""
    if isinstance(found, results.Audit):
        unmade = (_finding(each, INCONCLUSIVE) for each in found.not_checked)
        return (*(_finding(each, FAIL) for each in found.findings), *unmade)
    if found is None or len(found.restarts) < 2:
        return ()
    shown = telling_restarts(found.restarts)
    checks = [
        Check(f"restart at step {wording.measure('step', each.first_step_after)}", each.status, each.reason)
        for each in shown
    ]
    if more := len(found.restarts) - len(shown):
        checks.append(Check(f"and {more} more", NOT_RUN, "None of them is worse."))
    return tuple(checks)


def telling_restarts(restarts: Sequence[results.RestartResult]) -> list[results.RestartResult]:
    """The few worst, in the order in which they happened."""
    worst_first = sorted(range(len(restarts)), key=lambda number: WORST_FIRST.index(restarts[number].status))
    return [restarts[number] for number in sorted(worst_first[:_MOST_RESTARTS])]


def compared(judgements: Sequence[results.Continuity]) -> results.Compared | None:
    """The checkpoints of the worst restart, and among equals of the last."""
    restarts = [each for judged in judgements for each in judged.restarts if each.contents]
    worst = min(reversed(restarts), key=lambda each: WORST_FIRST.index(each.status), default=None)
    return worst.contents if worst else None


def _finding(finding: results.Finding, status: str) -> Check:
    place = finding.object or finding.workload
    name = finding.check + (f" in {place}" if place else "") + (" (allowed)" if finding.allowed else "")
    waived = finding.allowed or finding.optional
    return Check(name, NOT_RUN if waived else status, finding.reason, hint=finding.fix)


def figures(costs: results.Costs) -> tuple[Figure, ...]:
    """With no restart there was no recovery to measure."""
    return tuple(Figure(key, getattr(costs, key)) for key in wording.FIGURES if costs.restart_count)


def pace(costs: results.Costs) -> tuple[Figure, ...]:
    """For a fault that slows the training while it lasts, as a partition or contention does."""
    was_transient = costs.steps_per_second_during is not None
    return tuple(Figure(key, getattr(costs, key)) for key in wording.PACE if was_transient)


def timings(newest: Sequence[results.LatestCheckpoint], costs: results.Costs) -> Timings:
    saves = [seconds for each in newest if (seconds := each.save_seconds or 0) > 0]
    # A periodic save may fall in the grace period too, but the steps after it are lost.
    warned = costs.lost_steps == 0 and any(each.saved_during_grace for each in newest)
    return Timings(max(saves, default=None), costs.seconds_held, warned, costs.seconds_between_saves)


def training(
    curve: results.ThinnedCurve | None, judged: Sequence[results.RestartResult] | None = None
) -> Training | None:
    if not curve or not (attempts := tuple(filter(None, map(_attempt, curve.attempts)))):
        return None
    unjudged = (Restart(old.steps[-1], new.steps[0]) for old, new in pairwise(attempts))
    restarts = unjudged if judged is None else filter(None, map(_restart, judged))
    return Training(curve.metric or "loss", curve.step_unit or "step", attempts, tuple(restarts))


def _attempt(thinned: results.ThinnedAttempt) -> Attempt | None:
    steps, rates = [step for step in thinned.steps if step is not None], [*(thinned.learning_rates or ())]
    if not steps or not len(steps) == len(thinned.steps) == len(thinned.losses):
        return None
    return Attempt(steps, [*thinned.losses], rates if len(rates) == len(steps) else [None] * len(steps))


def _restart(judged: results.RestartResult) -> Restart | None:
    if judged.last_step_before is None or judged.first_step_after is None:
        return None
    rows = zip(judged.band.steps, judged.band.low, judged.band.high, strict=False) if judged.band else ()
    band = tuple(
        (step, low, high) for step, low, high in rows if not (step is None or low is None or high is None)
    )
    # What only the checkpoints show has no place on the loss's curve.
    unseen = {c.name.startswith(results.STATE_CHECK) for c in judged.checks if c.status == FAIL} == {True}
    return Restart(
        judged.last_step_before,
        judged.first_step_after,
        judged.status,
        None if unseen else judged.cause,
        band,
    )


def checkpoints(probed: Iterable[results.Described], faults: Sequence[Json] = ()) -> tuple[Saved, ...]:
    """Each checkpoint that a fault or a probe saw. A later sight replaces an earlier one."""
    places = [marks for fault in faults for marks in mapping(fault.get("checkpoints")).values()]
    marked = [from_json(results.Described, mark) for marks in places for mark in mapping(marks).values()]
    saved = [
        Saved(c.name or "", c.step, c.problem if isinstance(c, results.Listed) else None)
        for c in [*marked, *probed]
    ]
    # The trainer may since have written it again, but this is how the restart found it.
    for broken in (mapping(fault.get("broken_checkpoint")) for fault in faults):
        if broken.get("how") in _BROKEN:
            saved.append(Saved(text(broken.get("name")), number(broken.get("step")), broken["how"]))
    return tuple({(each.name, each.step): each for each in saved if each.name}.values())
