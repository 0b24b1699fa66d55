"""NaN and infinity, also where the framework logs 0.0 in their place."""

import numpy as np

from chaosmltrain.logs.history import Curve
from chaosmltrain.training.continuity import statistics
from chaosmltrain.training.continuity.seam import POINTS_JUDGED, Outcome, Seam, failed, finite, passed

# Mixed precision overflows now and then, and carries on.
_LASTING_POINTS = 3
_EARLIER_POINTS = 10


def check(seam: Seam, superseded: bool = False) -> Outcome:
    """A divergence long after the restart is not held against it if a later restart dealt with it."""
    return check_curve(seam.after[:POINTS_JUDGED] if superseded else seam.after, seam.before)


def check_curve(curve: Curve, before: Curve | None = None) -> Outcome:
    numbers = np.abs(curve.losses) < np.inf
    sound = np.flatnonzero(numbers & (curve.losses != 0))
    start = int(sound[-1]) + 1 if len(sound) else 0
    tail = curve[start:]
    needed = max(0, _LASTING_POINTS - len(tail))
    if not numbers[-1]:
        first = int(np.flatnonzero(numbers).max(initial=-1)) + 1
        reason = f"The loss is {curve.losses[first]} from step {curve.steps[first]} on."
        return failed("diverged", reason, points_needed=needed)
    if len(tail) and np.isinf(tail.gradient_norms[-1]):
        reason = f"From step {tail.first_step} on the loss reads 0.0, but the gradient norm is not finite."
        return failed("diverged", reason, points_needed=needed)
    earlier = curve[max(0, start - _EARLIER_POINTS) : start]
    if not needed and _fell_to_zero(
        Curve.join([before[-_EARLIER_POINTS:], earlier]) if before else earlier, tail
    ):
        reason = (
            f"The loss is exactly 0.0 from step {tail.first_step} on, which is how some trainers log NaN."
        )
        return failed("diverged", reason)
    early = curve[:POINTS_JUDGED]
    if before and (broken := len(early) - len(finite(early))) > max(len(early) / 2, _LASTING_POINTS):
        usual = 1 - len(finite(before[-POINTS_JUDGED:])) / min(len(before), POINTS_JUDGED)
        if usual < 1 / 4:
            return failed("diverged", f"{broken} of the first {len(early)} losses are not finite.")
    return passed("The loss is finite.")


def _fell_to_zero(earlier: Curve, zeros: Curve) -> bool:
    """A loss that has really reached zero came down to it, and one that has a gradient is no NaN."""
    sizes = np.abs(finite(earlier).losses[-_EARLIER_POINTS:])
    if not len(sizes) or zeros.gradient_norms[-1] > 0:
        return False
    return bool(sizes.min() > sizes.max() / 100 and sizes.min() > 10 * statistics.resolution(sizes))
