"""Weights that stand still while the steps go on: the optimizer holds other tensors than the model."""

import math

from chaosmltrain.activity.messages import counted
from chaosmltrain.checkpoint.state import counters
from chaosmltrain.checkpoint.state.crossing import Crossing, quoted
from chaosmltrain.checkpoint.state.movement import Move
from chaosmltrain.evidence.parts import Parts, lost
from chaosmltrain.saves import roles

# A rate that has fallen this far may leave updates under the rounding of the weights.
_SPENT_RATE = 0.05
# With gradient accumulation and overflows, a short span may hold no update.
_FEWEST_UPDATES = 4


def check(crossing: Crossing, found: list[Move]) -> Parts:
    across, before = crossing.across, crossing.before
    rate, earlier_rate = across.learning_rate, before.learning_rate if before else None
    if rate is not None and rate <= _SPENT_RATE * (earlier_rate or 0):
        return {}
    counts = [each.first for each in counters.of_role(crossing, roles.OPTIMIZER) if each.is_total]
    each_step = min(1, max(counts, default=math.inf) / max(1, across.start.position))
    is_long = across.length * each_step >= _FEWEST_UPDATES or not crossing.counts_steps
    still = [
        move
        for move in found
        if not move.across.any() and (is_long if move.after is None else not move.after.any())
    ]
    # Layers that are frozen by design did not move before either.
    stopped = [move for move in still if move.before is not None and (move.before != 0).mean() > 0.5]
    is_all = len(still) == len(found) >= across.start.listed_weights > 0
    if is_all or (stopped and len(still) == len(found)):
        name = quoted((stopped or still)[0].name)
        evidence = f"No tensor moved at all {crossing.where}, neither {name} nor any other that was read."
    elif whole := [move for move in stopped if move.is_whole or len(stopped) > 1]:
        evidence = (
            f"{counted(len(whole), 'tensor')} that moved before the restart, such as "
            f"{quoted(whole[0].name)}, did not move at all {crossing.where}."
        )
    else:
        return {}
    return {"weights": lost("weights_frozen", evidence)}
