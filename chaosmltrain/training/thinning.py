"""A loss curve that is small enough for a journal, and densest where it was judged."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from chaosmltrain.evidence.results import ThinnedAttempt, ThinnedCurve
from chaosmltrain.logs.history import Curve, Floats, History

_POINTS = 1200
_LEAST_PER_ATTEMPT = 12


def thinned_curve(history: History, points: int = _POINTS) -> ThinnedCurve:
    """About `points` of the logged points. There is one entry for each attempt."""
    attempts = history.attempts
    share = max(_LEAST_PER_ATTEMPT, points // len(attempts))
    thinned = []
    for number, attempt in enumerate(attempts):
        anchors = [0] if number else []
        if number + 1 < len(attempts):
            anchors += [len(attempt), int(np.searchsorted(attempt.steps, attempts[number + 1].first_step))]
        kept = attempt[_chosen(attempt, anchors, share)]
        rates = rounded(kept.learning_rates) if np.isfinite(kept.learning_rates).any() else None
        thinned.append(ThinnedAttempt(kept.steps.tolist(), rounded(kept.losses), rates))
    return ThinnedCurve(history.metric, history.step_unit, thinned)


def rounded(values: Floats) -> list[float | None]:
    """Seven digits, and null for what is not finite."""
    return [float(f"{value:.7g}") if np.isfinite(value) else None for value in values.tolist()]


def _chosen(attempt: Curve, anchors: Iterable[int], count: int) -> NDArray[np.intp]:
    """Half of the points spread evenly, and half around the anchors."""
    size, anchors = len(attempt), list(anchors)
    if size <= count:
        return np.arange(size)
    parts = [np.linspace(0, size - 1, count // 2 if anchors else count).astype(np.intp)]
    for anchor in anchors:
        reach = count // (2 * len(anchors))
        low = max(0, min(anchor - reach // 2, size - reach))
        parts.append(np.arange(low, low + reach))
    # Where the loss first stops being a number.
    broken = int(np.argmin(np.isfinite(attempt.losses)))
    parts.append(np.array([max(0, broken - 1), broken]))
    return np.unique(np.concatenate(parts))
