"""Take what a report shows out of our probes' results. Pure, and lenient: it never decides a verdict."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS, listed
from chaosmltrain.review import wording
from chaosmltrain.review.journal import Json, mapping, mappings, number, text
from chaosmltrain.review.report import NOT_RUN, Attempt, Check, Figure, Restart, Saved, Timings, Training

_TOLD_ELSEWHERE = ("status", "reason", "cause", "hint", "fault", "faults", "dry_run", "points_needed")
_BROKEN = ("torn", "damaged")
_LONGEST_LIST = 12


def measurements(result: Json) -> tuple[tuple[str, str], ...]:
    """A result's single values and short lists, ready to show."""
    restarts, found = mappings(result.get("restarts")), []
    for key, value in {**(restarts[0] if len(restarts) == 1 else {}), **result}.items():
        values = value if isinstance(value, list) else [value]
        if key not in _TOLD_ELSEWHERE and values and all(isinstance(v, str | int | float) for v in values):
            shown = listed((wording.measure(key, item) for item in values), most=_LONGEST_LIST)
            found.append((wording.label(key), shown))
    return tuple(found)


def inner_checks(result: Json) -> tuple[Check, ...]:
    """The checks of each restart, or the checks and findings that the result lists itself."""
    restarts = mappings(result.get("restarts"))
    if len(restarts) <= 1:
        return tuple(_listed_checks(restarts[0] if restarts else result))
    return tuple(
        Check(
            f"restart at step {wording.measure('step', restart.get('first_step_after'))}",
            _status(restart),
            text(restart.get("reason")),
            parts=tuple(_listed_checks(restart)),
        )
        for restart in restarts
    )


def _listed_checks(holder: Json) -> Iterator[Check]:
    for check in mappings(holder.get("checks")):
        yield Check(wording.label(text(check.get("name"))), _status(check), text(check.get("reason")))
    for key, status in (("findings", FAIL), ("not_checked", INCONCLUSIVE)):
        yield from (_finding(finding, status) for finding in mappings(holder.get(key)))


def _finding(finding: Json, status: str) -> Check:
    place = text(finding.get("object") or finding.get("workload"))
    name = text(finding.get("check")) + (f" in {place}" if place else "")
    if finding.get("allowed") is True:
        name, status = f"{name} (allowed)", NOT_RUN
    elif finding.get("optional") is True:
        status = NOT_RUN
    return Check(name, status, text(finding.get("reason")), hint=text(finding.get("fix")) or None)


def _status(holder: Json) -> str:
    status = text(holder.get("status"))
    return status if status in (PASS, FAIL, INCONCLUSIVE) else NOT_RUN


def figures(costs: Json) -> tuple[Figure, ...]:
    """With no restart there was no recovery to measure."""
    if not costs.get("restart_count"):
        return ()
    return tuple(Figure(key, number(costs.get(key))) for key in wording.FIGURES)


def pace(costs: Json) -> tuple[Figure, ...]:
    """For a fault that slows the training while it lasts, as a partition or contention does."""
    if number(costs.get("steps_per_second_during")) is None:
        return ()
    return tuple(Figure(key, number(costs.get(key))) for key in wording.PACE)


def timings(results: Sequence[Json], costs: Json) -> Timings:
    saves = [seconds for result in results if (seconds := number(result.get("save_seconds")) or 0) > 0]
    # A periodic save may fall in the grace period too, but the steps after it are lost.
    warned = costs.get("lost_steps") == 0 and any(r.get("saved_during_grace") is True for r in results)
    return Timings(max(saves, default=None), number(costs.get("seconds_held")), warned)


def training(result: Json) -> Training | None:
    curve = mapping(result.get("curve"))
    attempts = tuple(filter(None, map(_attempt, mappings(curve.get("attempts")))))
    if not attempts:
        return None
    if "restarts" in result:
        restarts = tuple(filter(None, map(_restart, mappings(result["restarts"]))))
    else:
        restarts = tuple(Restart(old.steps[-1], new.steps[0]) for old, new in pairwise(attempts))
    return Training(
        text(curve.get("metric")) or "loss", text(curve.get("step_unit")) or "step", attempts, restarts
    )


def _numbers(values: Any) -> list[float | None]:
    return [number(value) for value in values] if isinstance(values, list) else []


def _attempt(raw: Json) -> Attempt | None:
    steps, losses, rates = (_numbers(raw.get(key)) for key in ("steps", "losses", "learning_rates"))
    known = [step for step in steps if step is not None]
    if not known or not len(known) == len(steps) == len(losses):
        return None
    return Attempt(known, losses, rates if len(rates) == len(steps) else [None] * len(steps))


def _restart(raw: Json) -> Restart | None:
    before, after = number(raw.get("last_step_before")), number(raw.get("first_step_after"))
    if before is None or after is None:
        return None
    columns = (_numbers(mapping(raw.get("band")).get(key)) for key in ("steps", "low", "high"))
    band = tuple(
        (step, low, high)
        for step, low, high in zip(*columns, strict=False)
        if step is not None and low is not None and high is not None
    )
    return Restart(before, after, _status(raw), text(raw.get("cause")) or None, band)


def checkpoints(results: Sequence[Json], faults: Sequence[Json] = ()) -> tuple[Saved, ...]:
    """Each checkpoint that a probe or a fault saw. A later sight replaces an earlier one."""
    seen = [
        mapping(mark)
        for fault in faults
        for marks in mapping(fault.get("checkpoints")).values()
        for mark in mapping(marks).values()
    ]
    for result in results:
        seen += [result] if "resume_would_pick" in result else mappings(result.get("checkpoints"))
    saved = [Saved(text(c.get("name")), number(c.get("step")), text(c.get("problem")) or None) for c in seen]
    # The trainer may since have written it again, but this is how the restart found it.
    broken = [mapping(fault.get("broken_checkpoint")) for fault in faults]
    saved += [
        Saved(text(c.get("name")), number(c.get("step")), c["how"]) for c in broken if c.get("how") in _BROKEN
    ]
    return tuple({(each.name, each.step): each for each in saved if each.name}.values())
