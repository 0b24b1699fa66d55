"""An optimizer's moments forget at a known rate, so what they held before the restart must still show.

After k updates a second moment is at least beta^k times what it was, whatever the gradients. A first moment
has no such floor, but where no gradient came it is exactly momentum^k times what it was, and never zero.
"""

import re
from typing import NamedTuple

import numpy as np

from chaosmltrain.checkpoint.state import counters
from chaosmltrain.checkpoint.state.crossing import Crossing, Span, quoted
from chaosmltrain.evidence.parts import Part, Parts, kept, lost, unknown
from chaosmltrain.logs.history import Floats
from chaosmltrain.saves import roles

_SECOND = re.compile(r"(max_)?exp_avg_sq\w*|exp_inf|square(_avg|s)?|nu|v|second_moments?|sum(_of_squares)?")
_FIRST = re.compile(r"momentum(_buffer|s)?|velocity|trace|exp_avg|mu|m")
_NEVER_FORGETS = re.compile(r"(^|[/.])(sum(_of_squares)?|max_exp_avg_sq)($|[/.])")
_BETA = r"betas[/.]1|beta_?2|b2|alpha|rho"
_MOMENTUM = r"betas[/.]0|beta_?1|b1|momentum"
# With no rate in the checkpoint: the lowest in use, and the range in which one is learned from the job.
_LOWEST_BETA, _LEARNED_BETAS = 0.9, (0.99, 0.999)
_LEARNED_MARGIN, _LEARNED_SHARE = 0.5, 0.05
# By element type: the error of one rounding, and the least value that keeps its precision.
_PRECISION = {"float16": (2**-11, 1e-4), "bfloat16": (2**-8, 1e-30), "float32": (2**-24, 1e-30)}
_FEWEST_ELEMENTS = 4


class _Ratios(NamedTuple):
    """Of one tensor: what each element is at the end of a span, over what it was at the start."""

    name: str
    ratios: Floats
    # The least that they can be.
    floor: float

    @property
    def below(self) -> int:
        return int((self.ratios < self.floor).sum())


def check(crossing: Crossing) -> Parts:
    part = _second_moments(crossing) or _first_moments(crossing)
    return {"optimizer": part} if part else {}


def _updates(crossing: Crossing, span: Span) -> float | None:
    """The most that the optimizer can have made. A counter that was reset tells how many it made since."""
    names = [each.name for each in counters.of_role(crossing, roles.OPTIMIZER) if each.is_total]
    ends = [both for name in names if (both := span.numbers(name))]
    counted = max((last - first if last > first else last for first, last in ends), default=None)
    return counted or (span.length + 1 if crossing.counts_steps else None)


def _ratios(span: Span, beta: float, updates: float) -> list[_Ratios]:
    found = []
    for name, sample, first, last in span.slots(_SECOND):
        error, least = _PRECISION.get(sample.dtype, _PRECISION["float32"])
        rate = 1 if _NEVER_FORGETS.search(name) else beta
        # A save that is taken while training goes on may hold a few updates more than it counts.
        floor = 0.99 * (rate * (1 - 2 * error)) ** (updates * 1.05 + 2)
        if first.min() >= 0 and last.min() >= 0 and (visible := first * floor > least).any():
            found.append(_Ratios(name, last[visible] / first[visible], floor))
    return found


def _second_moments(crossing: Crossing) -> Part | None:
    across, updates = crossing.across, _updates(crossing, crossing.across)
    stated = [beta for beta in across.start.settings(roles.OPTIMIZER, _BETA) if 0 < beta < 1]
    learned = None if stated else _learned_beta(crossing)
    beta = min(stated, default=learned or _LOWEST_BETA)
    if not updates or not (found := _ratios(across, beta, updates)):
        return None
    margin = _LEARNED_MARGIN if learned else 1
    found = [each._replace(floor=each.floor * margin) for each in found]
    # What also falls between ordinary saves is no second moment, or is reset by design.
    spans = [(span, _updates(crossing, span)) for span in crossing.around]
    erratic = {e.name for span, count in spans if count for e in _ratios(span, beta, count) if e.below}
    found = [each for each in found if each.name not in erratic]
    fallen = [each for each in found if each.below > (_LEARNED_SHARE * len(each.ratios) if learned else 0)]
    if fallen:
        worst = max(fallen, key=lambda each: each.below)
        return lost(
            "optimizer_state_lost",
            f"In {worst.below} of {len(worst.ratios)} elements, {quoted(worst.name)} fell to as little as "
            f"{worst.ratios.min():.2g} of its value {crossing.where}; {updates:.0f} updates leave at least "
            f"{worst.floor:.2g} of it.",
        )
    # Had the moment begun at zero, an element this near its floor would be under it.
    telling = sum(int((each.ratios < each.floor * (1 + 1 / margin)).sum()) for each in found)
    if telling >= _FEWEST_ELEMENTS:
        return kept(
            f"No second moment fell under its floor {crossing.where}, and {telling:,} elements would have "
            "after a reset."
        )
    turned_over = f"The second moments have turned over {crossing.where}, so a reset would not show"
    return unknown(f"{turned_over}: save sooner after a resume, or kill so that steps are redone.")


def _learned_beta(crossing: Crossing) -> float | None:
    """The fastest fall around the restart is no faster than the moment forgets."""
    betas = [
        min(float(each.ratios.min()) for each in found) ** (1 / updates)
        for span in crossing.around
        if (updates := _updates(crossing, span)) and (found := _ratios(span, _LOWEST_BETA, updates))
    ]
    return min(*betas, _LEARNED_BETAS[1]) if betas and min(betas) >= _LEARNED_BETAS[0] else None


def _first_moments(crossing: Crossing) -> Part | None:
    across, updates = crossing.across, _updates(crossing, crossing.across)
    rates = [rate for rate in across.start.settings(roles.OPTIMIZER, _MOMENTUM) if 0 < rate < 1]
    if not (updates and rates):
        return None
    left = min(rates) ** updates
    vanished, faded = _idle_elements(across, left, min(rates))
    if faded >= _FEWEST_ELEMENTS:
        return kept(f"In {faded:,} elements that got no gradient, the momentum carries on {crossing.where}.")
    name = max(vanished, key=lambda name: vanished[name], default="")
    by_design = any(_idle_elements(span, min(rates) ** (span.length + 1), 1)[0] for span in crossing.around)
    if vanished.get(name, 0) >= _FEWEST_ELEMENTS and not by_design:
        return lost(
            "optimizer_state_lost",
            f"In {vanished[name]} elements, {quoted(name)} became exactly zero {crossing.where}, where "
            f"{left:.2g} of its value should be left.",
        )
    return None


def _idle_elements(span: Span, left: float, rate: float) -> tuple[dict[str, int], int]:
    """How many became zero, by tensor, and how many in all only faded."""
    vanished, faded = {}, 0
    for name, sample, first, last in span.slots(_FIRST):
        visible = np.abs(first) * left > _PRECISION.get(sample.dtype, _PRECISION["float32"])[1]
        ratios = last[visible] / first[visible]
        if sample.dtype in ("float32", "float64") and (zeros := int((ratios == 0).sum())):
            vanished[name] = zeros
        # Elements that only fade all shrink by one and the same power of the rate.
        powers = np.log(ratios[(ratios > left / 2) & (ratios < 1)]) / np.log(rate) if rate < 1 else ratios[:0]
        whole = np.round(powers[np.abs(powers - np.round(powers)) < 1e-4])
        faded += int((whole == np.median(whole)).sum()) if len(whole) > 1 else 0
    return vanished, faded
