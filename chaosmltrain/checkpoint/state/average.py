"""A moving average trails the weights, and keeps a known share of that lag from one save to the next."""

from typing import NamedTuple

import numpy as np

from chaosmltrain.checkpoint.state.crossing import Crossing, Save, Span, aligned, cosine, quoted, rms
from chaosmltrain.evidence.parts import Parts, kept, lost, unknown
from chaosmltrain.saves import roles

_MOST_TENSORS = 32
# An average that keeps less of its lag than this has forgotten the restart.
_MEMORY = 0.15
_RESET, _CARRIED = 0.4, 0.7
# How far it may stray from where its lag and the weights put it: times the usual, and times their move.
_STRAY, _STRAY_OF_MOVE = 4, 0.15
# One that follows less of a move than this is too slow to have shed its lag.
_SLOW = 0.4
_SURPLUS = 0.2
# A smaller lag, for the move of the weights, drowns in their noise.
_VISIBLE_LAG = 0.1


class _Fit(NamedTuple):
    # The share of the lag at the start of a span that is left at its end.
    share: float
    # The share of the weights' own move that it followed.
    followed: float
    # What that and the move of the weights leave unexplained, over that move.
    stray: float


def check(crossing: Crossing) -> Parts:
    across, pairs = crossing.across, _twins(crossing.across.start)
    if _has_yet_to_begin(crossing):
        return {"averaged_weights": unknown("The moving average had not begun when the job was stopped.")}
    if not pairs or not (fit := _fit(across, pairs)):
        return {}
    name = quoted(next(iter(pairs)))
    told = f"The moving average, such as {name}, kept {fit.share:z.2f} of its lag {crossing.where}"
    around = [(each, span) for span in crossing.around if (each := _fit(span, pairs))]
    shares = [float(np.clip(each.share, 0, 1)) ** (across.length / span.length) for each, span in around]
    if not shares and fit.share < _RESET * _MEMORY and fit.followed < _SLOW:
        evidence = f"{told}, although it followed only {fit.followed:z.2f} of the weights' move."
        return {"averaged_weights": lost("ema_state_lost", evidence)}
    if not shares:
        return {"averaged_weights": unknown(f"{told}: a third checkpoint shows how much is usual.")}
    if fit.stray > max(_STRAY_OF_MOVE, _STRAY * max(each.stray for each, _ in around)):
        told = (
            f"The moving average, such as {name}, strayed {fit.stray:.2g} times as far as the weights moved"
        )
        return {"averaged_weights": lost("ema_state_lost", f"{told} {crossing.where}.")}
    if fit.share > max(shares) + _SURPLUS or (min(shares) >= _MEMORY and fit.share < _RESET * min(shares)):
        return {"averaged_weights": lost("ema_state_lost", f"{told}, where {min(shares):.2f} is usual.")}
    if min(shares) >= _MEMORY and fit.share > _CARRIED * min(shares):
        return {"averaged_weights": kept(f"{told}, where {min(shares):.2f} is usual.")}
    return {"averaged_weights": unknown(f"{told}, and usually {min(shares):.2f}: too little to tell by.")}


def _has_yet_to_begin(crossing: Crossing) -> bool:
    start, before = crossing.across.start, crossing.before
    counts = [n for name, n in start.content.numbers_of(roles.AVERAGE).items() if name.endswith("n_averaged")]
    if 0 in counts or not before:
        return 0 in counts
    old, new = before.start.values(roles.AVERAGE), before.end.values(roles.AVERAGE)
    rows = [both for name in old if (both := aligned(old[name], new.get(name)))]
    return bool(rows) and all((first == last).all() for first, last in rows)


def _twins(save: Save) -> dict[str, str]:
    """The weight that each averaged tensor follows. Libraries name them as they like, so values decide."""
    pairs = {}
    for name, sample in save.values(roles.AVERAGE).items():
        same_shape = (
            (twin, aligned(sample, each)) for twin, each in save.weights.items() if each.shape == sample.shape
        )
        near = {twin: rms(both[0] - both[1]) for twin, both in same_shape if both and cosine(*both) > 0.5}
        if near and not roles.is_buffer(name) and min(near.values()) > 0:
            pairs[name] = min(near, key=near.__getitem__)
        if len(pairs) == _MOST_TENSORS:
            break
    return pairs


def _fit(span: Span, pairs: dict[str, str]) -> _Fit | None:
    old, new = span.start.values(roles.AVERAGE), span.end.values(roles.AVERAGE)
    rows = [
        aligned(old.get(name), new.get(name), span.start.weights.get(twin), span.end.weights.get(twin))
        for name, twin in pairs.items()
    ]
    if not any(rows):
        return None
    old_average, average, old_weights, weights = np.concatenate([row for row in rows if row], axis=1)
    lag, move, reached = old_average - old_weights, weights - old_weights, average - old_weights
    if not move.any() or rms(lag) < _VISIBLE_LAG * rms(move) or len(move) < 8:
        return None
    terms = np.stack([lag, move], axis=1)
    factors = np.linalg.lstsq(terms, reached, rcond=None)[0]
    return _Fit(float(factors[0]), float(factors[1]), rms(reached - terms @ factors) / rms(move))
