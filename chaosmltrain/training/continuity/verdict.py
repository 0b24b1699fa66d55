"""Combine the checks into one verdict for each restart, and those into one for the log."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from chaosmltrain.activity.messages import counted
from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS, Status, worst
from chaosmltrain.evidence.results import Band, CheckResult, Continuity, RestartResult
from chaosmltrain.logs.history import Curve, History
from chaosmltrain.training.continuity import (
    divergence,
    learning_rate,
    level,
    paired,
    reference,
    replay,
    steps,
)
from chaosmltrain.training.continuity.causes import CONSEQUENCES, HINTS
from chaosmltrain.training.continuity.seam import POINTS_JUDGED, Outcome, Seam, passed, skipped

_LONG_RUN_POINTS = 50_000


def judge_log(
    history: History,
    restarts: range,
    uninterrupted: Curve | None = None,
    buffered: int = 0,
    *,
    saved: Mapping[int, int] | None = None,
    asynchronous: bool = False,
    carried_on: bool = False,
) -> Continuity:
    """Judge the beginnings of the attempts numbered in `restarts`. The worst verdict is the log's.

    `saved` maps an attempt's number to the step of the newest checkpoint that it could have resumed from.
    `carried_on` says that these attempts are parts of one, which was split at faults.
    """
    by_epoch, judged = history.step_unit == "epoch", []
    for number in restarts:
        sides = _run_so_far(history, number), _with_sequel(history, number)
        seam = Seam(*sides, buffered, by_epoch, (saved or {}).get(number), asynchronous)
        judged.append(_judge_restart(history, number, seam, uninterrupted))
    if not judged:
        outcome = divergence.check_curve(history.attempts[-1])
        if outcome.cause:
            return Continuity(FAIL, outcome.reason, outcome.cause, restarts=[])
        reason = f"No restart to judge in {counted(history.points, 'point')}, up to step {history.last_step}."
        return Continuity(PASS, reason, restarts=[])
    status = worst(restart.status for restart in judged)
    leading = next(restart for restart in judged if restart.status == status)
    reason = leading.reason
    if carried_on:
        reason = f"The job did not restart. {reason}"
    elif len(judged) > 1 and status == PASS:
        reason = f"All {len(judged)} restarts are sound. {judged[-1].reason}"
    elif len(judged) > 1:
        reason = f"Restart {judged.index(leading) + 1} of {len(judged)}: {reason}"
    return Continuity(status, reason, leading.cause, restarts=judged)


def _judge_restart(history: History, number: int, seam: Seam, uninterrupted: Curve | None) -> RestartResult:
    superseded = number + 1 < len(history.attempts)
    checks = _run_checks(seam, uninterrupted, superseded)
    undone = superseded and history.attempts[number + 1].first_step <= seam.after.first_step
    status, leading, needed = _decide(seam, checks, uninterrupted is not None, undone)
    for name, outcome in checks.items():
        if outcome.cause in CONSEQUENCES.get(leading.cause or "", ()):
            checks[name] = replace(outcome, cause=leading.cause)
    evidence: dict[str, Any] = {**checks["level"].evidence, **leading.evidence}
    shift, expected = evidence.get("shift"), evidence.get("expected_loss")
    return RestartResult(
        status,
        leading.reason,
        cause=leading.cause,
        hint=HINTS.get(leading.cause or ""),
        last_step_before=seam.before.last_step,
        first_step_after=seam.after.first_step,
        shift=shift,
        relative_shift=shift / abs(expected) if shift is not None and expected else None,
        noise=seam.noise if len(seam.old) > 2 else None,
        detectable_shift=evidence.get("detectable_shift"),
        points_needed=needed,
        band=Band(**evidence["band"]) if evidence.get("band") else None,
        checks=[CheckResult(name, each.status, each.cause, each.reason) for name, each in checks.items()],
    )


def _run_so_far(history: History, number: int) -> Curve:
    """The points that survive until attempt `number`. Of a very long run, only its two ends matter."""
    pieces, first_step = history.surviving(number), history.attempts[number].first_step
    kept: list[Curve] = []
    redone = sum(len(piece) - int(piece.steps.searchsorted(first_step)) for piece in pieces)
    wanted = redone + _LONG_RUN_POINTS
    while pieces and wanted > 0:
        piece = pieces.pop()
        kept.insert(0, piece[-wanted:])
        pieces += [piece[:-wanted]] if len(piece) > wanted else []
        wanted -= len(piece)
    return Curve.join([*(piece[: 2 * POINTS_JUDGED] for piece in pieces[:1]), *kept])


def _with_sequel(history: History, number: int) -> Curve:
    """An attempt that was cut short is judged with the points of those that carried on from its end."""
    curve = history.attempts[number]
    for later in history.attempts[number + 1 :]:
        if len(curve) >= level.POINTS_AFTER or later.first_step <= curve.first_step:
            break
        curve = Curve.join([curve, later[later.steps > curve.last_step][: level.POINTS_AFTER]])
    return curve


def _run_checks(seam: Seam, uninterrupted: Curve | None, superseded: bool) -> dict[str, Outcome]:
    """In the order in which their findings explain each other: a reset schedule also shifts the loss."""
    checks = {
        "divergence": divergence.check(seam, superseded),
        "steps": steps.check(seam),
        "learning_rate": learning_rate.check(seam),
        "paired": paired.check(seam),
        "level": level.check(seam),
        "replay": replay.check(seam),
        "reference": skipped("No `reference` was given.")
        if uninterrupted is None
        else reference.check(seam, uninterrupted),
    }
    if checks["reference"].proven:
        _overrule(checks, ("learning_rate", "replay", "paired", "level"), "The reference does the same.")
    elif checks["paired"].proven:
        _overrule(checks, ("replay", "level"), "The old attempt did the same at these steps.")
    elif checks["paired"].evidence.get("same_batches"):
        _overrule(checks, ("replay",), "The old attempt had the same batches at these steps.")
    return checks


def _overrule(checks: dict[str, Outcome], names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if checks[name].status == FAIL:
            checks[name] = passed(reason, **checks[name].evidence)


def _decide(
    seam: Seam, checks: dict[str, Outcome], has_reference: bool, undone: bool
) -> tuple[Status, Outcome, int]:
    """The status, the outcome that explains it, and how many more points a firm verdict needs."""
    if checks["steps"].status == "skipped" and checks["divergence"].status != FAIL:
        return INCONCLUSIVE, checks["steps"], 0
    if failures := [outcome for outcome in checks.values() if outcome.status == FAIL]:
        leading = failures[0]
        if leading.cause == "loss_shifted":
            leading = next((each for each in failures if each.cause != leading.cause), leading)
        return FAIL, leading, leading.evidence.get("points_needed", 0)
    needed = max(0, level.POINTS_AFTER - len(seam.new))
    if has_reference and checks["reference"].status == "skipped" and not undone:
        return INCONCLUSIVE, checks["reference"], needed
    if proof := next((checks[name] for name in ("reference", "paired") if checks[name].proven), None):
        return PASS, proof, 0
    if len(seam.old) < level.POINTS_BEFORE:
        reason = (
            f"Learning the noise needs {level.POINTS_BEFORE} points before the restart, and the log has "
            f"{len(seam.old)}: preempt later, such as after `wait_for_step` with `points` "
            f"set to {level.POINTS_BEFORE} or more."
        )
        return INCONCLUSIVE, skipped(reason), 0
    if needed and undone:
        return PASS, passed(f"The next attempt redid all {counted(len(seam.after), 'point')} of this one."), 0
    if needed:
        reason = f"Judging the restart at step {seam.after.first_step} needs {counted(needed, 'more point')}."
        return INCONCLUSIVE, skipped(reason), needed
    return (PASS if checks["level"].status == PASS else INCONCLUSIVE), checks["level"], 0
