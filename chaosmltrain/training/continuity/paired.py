"""Steps between the checkpoint and the kill were trained twice: a paired experiment, free of batch noise.

Arithmetic that is not deterministic drifts apart slowly, from nothing. Lost state differs at once.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chaosmltrain.activity.messages import counted
from chaosmltrain.logs.history import Curve, Floats
from chaosmltrain.training.continuity import statistics
from chaosmltrain.training.continuity.seam import Outcome, Seam, failed, name_points, passed, shared, skipped

# Some trainers average their first two points after a resume wrongly.
MISLOGGED_POINTS = 2
# How often unrelated batches may look like the same ones.
_COINCIDENCE = 2e-3
_SIGMAS = 3.5
# In the first `_EARLY_STEPS`, gaps below these shares of the noise and of the loss are arithmetic ...
_EARLY_STEPS, _DRIFT_OF_NOISE, _DRIFT_OF_LOSS = 10, 0.005, 1.5e-4
# ... and gaps this many times larger are not. Those in between prove nothing either way.
_BEYOND_DRIFT = 3
# After so many steps, drift can have grown to any size.
_CHAOS_STEPS = 25
# Twin curves differ by less than this share of the noise.
_TWIN = 0.5


@dataclass(frozen=True)
class Pairs:
    seam: Seam
    old: Curve
    new: Curve

    @cached_property
    def gaps(self) -> Floats:
        return self.new.losses - self.old.losses

    @cached_property
    def trusted(self) -> Floats:
        """The gaps, without a first one that looks mislogged."""
        gaps = self.gaps
        return gaps[1:] if len(gaps) > 3 and abs(gaps[0]) > 4 * np.abs(gaps[1:]).max() else gaps

    @cached_property
    def stride(self) -> int:
        return self.seam.before.stride

    @cached_property
    def early(self) -> int:
        return max(2, _EARLY_STEPS // self.stride)

    @cached_property
    def noise(self) -> float:
        """Quiet batches must not pass for the same ones."""
        if len(self.gaps) < 6:
            return self.seam.noise
        here = max(statistics.noise(self.old.losses), statistics.noise(self.new.losses))
        return min(self.seam.noise, here or math.inf)

    @cached_property
    def drift(self) -> float:
        return max(_DRIFT_OF_NOISE * self.seam.noise, _DRIFT_OF_LOSS * float(np.abs(self.old.losses).mean()))

    @cached_property
    def allowed(self) -> float:
        return self.drift + 1.01 * self.seam.resolution

    @cached_property
    def parted(self) -> bool:
        """Further apart than drift explains, and from the first updates on."""
        limit = _BEYOND_DRIFT * self.drift + self.seam.resolution
        first = self.gaps[1:4] if self.stride == 1 else self.gaps[:2]
        return (
            statistics.spread(self.gaps[1 : self.early + 2]) > limit
            and statistics.spread(first) > self.allowed
        )

    @cached_property
    def twins(self) -> bool:
        return statistics.spread(self.trusted) < _TWIN * self.noise and self.are_no_coincidence(self.trusted)

    @cached_property
    def same_batches(self) -> bool:
        wiggles = np.diff(self.trusted) / math.sqrt(2)
        return (
            len(wiggles) > 2 and statistics.spread(wiggles) < self.noise and self.are_no_coincidence(wiggles)
        )

    @cached_property
    def first_is_exact(self) -> bool:
        return max(abs(float(self.gaps[0])), self.seam.resolution) < _COINCIDENCE * self.seam.noise

    def are_no_coincidence(self, gaps: Floats) -> bool:
        """Would unrelated batches seldom give gaps this small? By a tail bound of the chi-square."""
        ratio = float(np.mean(np.maximum(np.abs(gaps), self.seam.resolution) ** 2)) / (2 * self.noise**2)
        if ratio >= 1:
            return False
        return bool(
            (ratio * math.exp(1 - ratio)) ** (len(gaps) / 2) / math.sqrt(math.pi * len(gaps)) < _COINCIDENCE
        )


def check(seam: Seam) -> Outcome:
    pairs = Pairs(seam, *shared(seam.old, seam.new))
    if not len(pairs.gaps):
        return skipped("No step was logged twice.")
    if not seam.noise:
        return skipped("The loss has no noise to tell one batch from another by.")
    if agreement := _agreement(pairs):
        return agreement
    if seam.smoothed and not (pairs.stride == 1 and pairs.first_is_exact):
        return skipped("The loss is a running mean, which each attempt begins anew.")
    if pairs.parted and (finding := _lost_state(pairs)):
        cause, reason = finding
        return failed(cause, reason, shift=float(pairs.gaps.mean()))
    points = counted(len(pairs.gaps), "point")
    if not pairs.same_batches:
        return skipped(f"The {points} logged twice cannot be paired: the batches seem to differ.")
    return passed(
        f"The same batches gave losses that differ by {statistics.spread(pairs.gaps):.2g} over {points}, "
        "but are no worse, as with other dropout masks or inexact arithmetic.",
        same_batches=True,
    )


def _agreement(pairs: Pairs) -> Outcome | None:
    equal = np.abs(pairs.gaps) <= pairs.allowed
    points = counted(len(equal), "point")
    # A loss that hardly moves, or a coarse log, would agree whatever was lost. So would a first step.
    if pairs.allowed < pairs.seam.noise / 10 and len(equal) * pairs.stride > 1:
        for start in range(MISLOGGED_POINTS + 1):
            span = slice(start, max(pairs.early, start + 2))
            if len(equal) > 2 * start and equal[span].all() and pairs.are_no_coincidence(pairs.gaps[span]):
                odd = pairs.new[np.flatnonzero(~equal[:start])]
                but = f", apart from {name_points(odd)}" if len(odd) else ""
                return passed(
                    f"The training repeated its earlier losses, over {points} logged twice{but}.", True
                )
    return (
        passed(f"As far as the log shows, nothing differs in {points} logged twice.") if equal.all() else None
    )


def _lost_state(pairs: Pairs) -> tuple[str, str] | None:
    gaps, step = pairs.gaps, pairs.new.first_step
    size = f"by {statistics.spread(gaps):.2g} over {counted(len(gaps), 'point')}"
    other = f"From step {step} on the same batches gave other losses, {size}"
    if pairs.seam.asynchronous and not _is_biased(pairs.trusted, max(pairs.noise / 2, pairs.allowed)):
        return None
    worse = _is_biased(pairs.trusted, pairs.allowed)
    if pairs.stride == 1 and abs(gaps[0]) <= pairs.allowed and (pairs.twins or worse or pairs.first_is_exact):
        return "optimizer_state_lost", (
            f"Step {step} repeated its loss, so the weights and the batch came back, "
            f"but the updates that followed did not: the losses differ {size}."
        )
    if worse:
        # Lost weights cost most at once. The cost of lost moments builds up.
        sudden = gaps[0] > gaps[:_EARLY_STEPS].max() / 4 or statistics.noise(gaps) > abs(gaps.mean()) / 2
        return "weights_not_restored" if sudden else "optimizer_state_lost", (
            f"From step {step} on the loss is higher than it was at the same steps: "
            f"{pairs.new.losses[:3].mean():.4g} at first, against {pairs.old.losses[:3].mean():.4g}."
        )
    sparse = 1 < pairs.stride <= _CHAOS_STEPS
    if pairs.twins and (_closes(pairs.trusted) or (sparse and gaps[0] > 0 and statistics.bias(gaps) > 2)):
        return "weights_not_restored", f"{other}, as other weights would."
    if pairs.twins and sparse:
        return (
            "optimizer_state_lost",
            f"{other}: the optimizer's state was lost, or else the random generators'.",
        )
    if pairs.same_batches and _is_biased(-pairs.trusted, max(pairs.noise / 2, pairs.allowed)):
        return "loss_shifted", f"From step {step} on the same batches gave lower losses, {size}."
    return None


def _closes(gaps: Floats) -> bool:
    """Other random numbers keep two curves apart. The same ones pull two sets of weights together."""
    first, last = gaps[: len(gaps) // 3], gaps[len(gaps) // 2 :]
    if len(first) < 4:
        return False
    error = math.sqrt(1 / (2 * len(first)) + 1 / (2 * len(last)))
    return statistics.spread(first) > statistics.spread(last) * math.exp(2.5 * error)


def _is_biased(gaps: Floats, allowed: float) -> bool:
    """Higher on average, over a short or a long stretch, and from its beginning."""
    for stretch in (gaps[:10], gaps[:32], gaps):
        onset = stretch[: max(2, len(stretch) // 3)].mean()
        if statistics.bias(stretch) > _SIGMAS and stretch.mean() > allowed and onset > stretch.mean() / 3:
            return True
    return False
