"""Is the loss where the run was heading? Judged by how well that could be told earlier in the same run.

For each horizon, the mean of so many new points is compared with what the old ones allow: anything between
holding their level, following their trend, and what the old attempt logged at the same steps.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from chaosmltrain.logs.history import Floats
from chaosmltrain.training.continuity import statistics
from chaosmltrain.training.continuity.seam import Outcome, Seam, failed, name_points, passed, skipped

POINTS_BEFORE = 8
POINTS_AFTER = 5
_HORIZONS = (2, 4, 8, 16, 32)
_FALL_POINTS = range(4, 9)
_MOST_EPOCHS = 20
_SIGMAS = 3.5
_REHEARSED_POINTS = 600
# A shift must outdo by this much whatever the run did by itself.
_PRECEDENT = 1.25
# A new running mean begins as noisy as the batches are, and their noise is hidden.
_HIDDEN_NOISE = 150
# In so many steps a model can relearn what it lost, so that only its first point shows the loss.
_RELEARNING_STEPS = 20
_LONE_POINT_SIGMAS = 8


@dataclass(frozen=True)
class Window:
    """The mean of the first `points` new losses, and the range that a sound resume allows it."""

    points: int
    observed: float
    expected: float
    low: float
    high: float
    began_at_once: bool
    # The lowest and highest of the forecasts.
    levels: tuple[float, float]
    # The places of the outliers that count for less than their size in `observed`.
    discounted: tuple[int, ...]

    @property
    def excess(self) -> float:
        """Above 1 in size, the mean is outside the range."""
        shift = self.observed - self.expected
        return shift / (self.high - self.expected if shift > 0 else self.expected - self.low)

    @property
    def shifted(self) -> bool:
        return abs(self.excess) > 1 and self.began_at_once


def check(seam: Seam) -> Outcome:
    if len(seam.old) < POINTS_BEFORE:
        return skipped(
            f"The noise is learned from {POINTS_BEFORE} points before a restart, not {len(seam.old)}."
        )
    if len(seam.new) < _HORIZONS[0]:
        return skipped("One point after a restart shows no level.")
    if seam.new.first_step < seam.old.first_step - _HORIZONS[0] * seam.old.stride:
        return skipped(f"The training went back to step {seam.new.first_step}, before the log's first point.")
    most = min(len(seam.new), max(4, len(seam.old) // 2))
    windows = [_measure(seam, points) for points in sorted({min(points, most) for points in _HORIZONS})]
    shifted = [window for window in windows if window.shifted]
    sharpest = min(windows, key=lambda window: window.high - window.expected)
    chosen = max(shifted, key=lambda window: abs(window.excess)) if shifted else sharpest
    shift, detectable = chosen.observed - chosen.expected, sharpest.high - sharpest.expected
    evidence: dict[str, Any] = {
        "shift": shift,
        "expected_loss": chosen.expected,
        "detectable_shift": detectable,
        "band": _band(seam, windows),
    }
    # A point that was left out matters to a pass. A failure stands without it.
    found = _describe(seam, chosen, name_discounted=not shifted)
    if not shifted:
        if alone := _judge_first_point(seam, windows[0], evidence):
            return alone
        return passed(f"{found}; a rise of {detectable:.2g} would have been seen.", **evidence)
    limit = f"at most {chosen.high:.4g}" if shift > 0 else f"at least {chosen.low:.4g}"
    return failed(_cause(seam, chosen), f"{found} ({limit}).", **evidence)


def _describe(seam: Seam, window: Window, name_discounted: bool) -> str:
    verb = "lies at" if window.discounted else "averages"
    level = f"{verb} {window.observed:.4g} over {window.points} points"
    if window.discounted and name_discounted:
        level += f", discounting {name_points(seam.new[np.array(window.discounted)])}"
    return f"From step {seam.new.first_step} on the loss {level}, where {window.expected:.4g} was expected"


def _judge_first_point(seam: Seam, window: Window, evidence: dict[str, Any]) -> Outcome | None:
    """In a sparse log, a first point far above the rest cannot be dismissed as logged wrongly."""
    if seam.before.stride < _RELEARNING_STEPS and not seam.by_epoch:
        return None
    first, highest = float(seam.new.losses[0]), window.levels[1]
    spike = float(np.diff(seam.old.losses[-_REHEARSED_POINTS:]).max())
    if first - highest <= max(
        _LONE_POINT_SIGMAS * seam.noise, _PRECEDENT * spike, 2 * (window.high - highest)
    ):
        return None
    found = f"The loss is {first:.4g} at step {seam.new.first_step}, where {window.expected:.4g} was expected"
    rise, learned = first - window.expected, float(seam.old.losses[0]) - window.expected
    if rise > learned / 2 > 2 * seam.noise:
        reason = f"{found} and the log began at {seam.old.losses[0]:.4g}: the model had to learn again."
        return failed("weights_not_restored", reason, **{**evidence, "shift": rise})
    reason = (
        f"{found}. That is a wrong point, or lost state that was learned again by the next: log more often."
    )
    return Outcome("skipped", reason, evidence=evidence)


def _measure(seam: Seam, points: int) -> Window:
    old, new = seam.old.losses, seam.new.losses[:points]
    width = max(4, min(2 * points + 4, len(old) // 3))
    kept = max(seam.kept, width)
    held, followed = (float(each[0]) for each in _forecasts(old[None, kept - width : kept], points))
    # The trend goes on through points that never reached the log.
    missing = max(0.0, (seam.new.first_step - seam.old.last_step) / seam.old.stride - 1)
    followed += (followed - held) * missing / ((width + points) / 2)
    levels = [held, followed]
    if len(redone := old[seam.kept : seam.kept + points]) >= points / 2 or kept > seam.kept:
        levels.append(float(redone.mean()))
        levels[1] = sorted(levels)[1]

    noise = max(seam.noise, seam.resolution / 2, 1e-6 * abs(held), 1e-30)
    error, rise, fall, freedom = _rehearse(old[:kept], width, points, noise)
    reach = statistics.student(_SIGMAS, freedom) * max(error, noise * math.sqrt(1 / points + 1 / width))
    up, down = max(reach, _PRECEDENT * rise), max(reach, _PRECEDENT * fall)
    if seam.smoothed:
        hidden = max(_HIDDEN_NOISE * noise, 3 * float(np.abs(np.diff(seam.new.losses[:4])).max()))
        up += min(hidden, max(abs(held) / 2, (old[0] - held) / 4))
    # A short fall may be mislogged, and a slow one is just learning.
    if points not in _FALL_POINTS or seam.smoothed or seam.by_epoch or _rate_fell(seam, points):
        down = math.inf

    expected = float(np.median(levels)) if len(levels) > 2 else (held + min(held, followed)) / 2
    residuals = _tamed(new[None] - expected, max(4 * noise, error))[0]
    shift = float(residuals.mean())
    if shift < -down and _fell_an_epoch_ago(old[: seam.kept], -shift, noise):
        down = math.inf
    at_once = residuals[: max(2, points // 4)].mean() * shift > shift**2 / 2
    return Window(
        points,
        expected + shift,
        expected,
        min(levels) - down,
        max(levels) + up,
        bool(at_once),
        (min(levels), max(levels)),
        tuple(np.flatnonzero(new - expected != residuals).tolist()),
    )


def _forecasts(pasts: Floats, points: int) -> tuple[Floats, Floats]:
    """For each row, the mean of the next `points` if its level holds, and if its trend goes on."""
    width = pasts.shape[1]
    offsets = np.arange(width) - (width - 1) / 2
    held = pasts.mean(axis=1)
    return held, held + pasts @ offsets / (offsets @ offsets) * (width + points) / 2


def _tamed(residuals: Floats, limit: float) -> Floats:
    """No single point of a row may carry it: it could be a spike, or a mean that was logged wrongly."""
    ordered = np.sort(residuals, axis=1)
    return np.clip(residuals, np.minimum(ordered[:, 1:2], -limit), np.maximum(ordered[:, -2:-1], limit))


def _rehearse(past: Floats, width: int, points: int, noise: float) -> tuple[float, float, float, float]:
    """Pretend a restart at each earlier point.

    Returns the usual error, the largest rise and fall beyond the forecasts, and the degrees of freedom.
    """
    # The first part of a run is steep, and says little about the rest.
    past = past[-min(_REHEARSED_POINTS, 2 * len(past) // 3 + width) :]
    freedom = float(np.clip(len(past) * 0.6, 8, 60))
    if len(past) < width + points + 2:
        return 0.0, 0.0, 0.0, freedom
    rows = sliding_window_view(past, width + points)
    held, followed = _forecasts(rows[:, :width], points)
    moves = _tamed(rows[:, width:] - held[:, None], 4 * noise).mean(axis=1)
    trends = followed - held
    recent = slice(-max(40, 6 * points), None)
    error = min(statistics.spread(errors[recent]) for errors in (moves, moves - trends / 2, moves - trends))
    rise, fall = (moves - np.maximum(trends, 0)).max(), (np.minimum(trends, 0) - moves).max()
    return error, float(rise), float(fall), freedom


def _rate_fell(seam: Seam, points: int) -> bool:
    """A planned decay lowers the loss at once."""
    rates = seam.old.learning_rates[max(0, seam.kept - 3) : seam.kept + 1]
    return bool((seam.new.learning_rates[:points, None] < 0.8 * rates).any())


def _fell_an_epoch_ago(past: Floats, fall: float, noise: float) -> bool:
    """A model that has seen its data before does better from each epoch's first step. Is this such a step?"""
    for epochs in range(2, min(_MOST_EPOCHS, len(past) // 16) + 1):
        place = round(len(past) * (epochs - 1) / epochs)
        earlier, before, after = (past[place + start :][:4].mean() for start in (-13, -6, 1))
        if before - after - max(0, earlier - before) > max(fall / 3, 4 * noise):
            return True
    return False


def _cause(seam: Seam, window: Window) -> str:
    rises = seam.new.losses[: _HORIZONS[-1]] - window.expected
    if window.excess < 0:
        return "loss_shifted"
    # The first loss is taken before any update, so only the weights can have raised it.
    if seam.before.stride == 1 and not seam.smoothed and rises[0] < min(3 * seam.noise, rises.max() / 4):
        return "optimizer_state_lost" if window.points < _HORIZONS[-1] / 2 else "loss_shifted"
    learned = float(seam.old.losses[:3].max()) - window.expected
    far_back = rises[:2].mean() > min(learned / 10, abs(window.expected)) if learned > 0 else True
    return "weights_not_restored" if far_back else "loss_shifted"


def _band(seam: Seam, windows: list[Window]) -> dict[str, list[float]]:
    """Where single points were expected: the forecasts, with three times the noise on each side."""
    margin, drawn = 3 * max(seam.noise, seam.resolution / 2), (windows[0], *windows)
    return {
        "steps": [seam.new.first_step, *(int(seam.new.steps[window.points - 1]) for window in windows)],
        "low": [window.levels[0] - margin for window in drawn],
        "high": [window.levels[1] + margin for window in drawn],
    }
