"""Weights from an older checkpoint: across the restart they go back along the path that they had come."""

from statistics import median

from chaosmltrain.checkpoint.state.crossing import Crossing, aligned, cosine, doubted, quoted, rms
from chaosmltrain.checkpoint.state.movement import Move
from chaosmltrain.evidence.parts import Parts, lost

# Weights that only jitter around a minimum turn back by -0.5 at every save, so it takes a control.
_BACK, _BACK_UNCHECKED, _UNDER_CONTROL = -0.3, -0.6, 0.45
# When the rate drops, the jitter is undone once and the weights then move much less. That also looks like it.
_SETTLED = 0.4
# Neither of those turns them back this far: the second gives -0.71.
_RETRACED = -0.85
_FEWEST_ELEMENTS = 128


def check(crossing: Crossing, found: list[Move]) -> Parts:
    paths = [(m, m.before) for m in found if m.before is not None and len(m.before) >= _FEWEST_ELEMENTS]
    paths = [(move, before) for move, before in paths if before.any() and move.across.any()]
    if not paths or not crossing.before:
        return {}
    turns = {move.name: cosine(before, move.across) for move, before in paths}
    turn = median(turns.values())
    if turn > _BACK:
        return {}
    sharpest = min(turns, key=turns.__getitem__)
    told = (
        f"The weights went back toward {crossing.before.start.name} {crossing.where}: {quoted(sharpest)} "
        f"turned by a cosine of {turns[sharpest]:.2f}, and the median tensor by {turn:.2f}"
    )
    control = _control(crossing, [move for move, _ in paths])
    if control is None or _has_settled(crossing, [move for move, _ in paths]):
        if turn < _RETRACED:
            return {"weights": lost("weights_not_restored", f"{told}.")}
        doubt = doubted(f"{told}, as from an older checkpoint or after a drop in the learning rate.")
        return {"weights": doubt} if turn < _BACK_UNCHECKED else {}
    if control - turn > _UNDER_CONTROL:
        return {"weights": lost("weights_not_restored", f"{told}, where {control:.2f} is usual.")}
    return {}


def _control(crossing: Crossing, found: list[Move]) -> float | None:
    """How the path turns at a save with no restart, or would if the job had resumed from the older one."""
    earlier, controls = crossing.earlier, []
    skipping = [
        cosine(move.before + move.across, move.after)
        for move in found
        if move.before is not None and move.after is not None
    ]
    if skipping:
        return median(skipping)
    for move in found if earlier else ():
        both = (
            aligned(earlier.start.weights.get(move.name), earlier.end.weights.get(move.name))
            if earlier
            else []
        )
        if both and move.before is not None and len(both[0]) == len(move.before):
            controls.append(cosine(both[1] - both[0], move.before))
    # Early in a training the path is straighter than it stays.
    return min(0, median(controls)) if controls else None


def _has_settled(crossing: Crossing, found: list[Move]) -> bool:
    before, after = crossing.before, crossing.after
    assert before
    if before.learning_rate and crossing.across.learning_rate is not None:
        rates = [crossing.across.learning_rate, crossing.across.end.learning_rate]
        return min(rate for rate in rates if rate is not None) < _SETTLED * before.learning_rate
    pace = [rms(m.after) / rms(m.before) for m in found if m.before is not None and m.after is not None]
    return not (pace and after) or median(pace) * (before.length / after.length) ** 0.5 < _SETTLED
