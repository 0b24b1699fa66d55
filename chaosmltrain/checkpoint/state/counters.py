"""A number that grew in step with the training must go on growing at its own rate."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from chaosmltrain.checkpoint.state.crossing import Crossing, quoted
from chaosmltrain.evidence import parts
from chaosmltrain.evidence.parts import Part, Parts, kept, lost, unknown
from chaosmltrain.saves import roles

_CAUSES: dict[roles.Role, str] = {
    roles.WEIGHTS: "weights_not_restored",
    roles.OPTIMIZER: "optimizer_state_lost",
    roles.SCHEDULER: "lr_schedule_reset",
    roles.LOADER: "data_replayed",
    roles.AVERAGE: "ema_state_lost",
}
# These never wrap. Any other name has to show by its values that it counts.
_TOTALS = re.compile(
    r"_?(steps?|count|t|iter|iterations?|(num_|n_)?updates|last_epoch|step_count|num_batches_tracked|n_averaged"
    r"|epoch|optimization_step|last_batch_iteration)"
)
# A job's own tallies, which a resume may restore while the loader begins again.
_TALLY = re.compile(r"(^|[/.])(epochs?|\w+_seen|seen_\w+)$")
# These start, stop or begin again by design: a stage of a chained schedule, and the patience on a plateau.
_STAGE = re.compile(r"(^|/)_schedulers/|bad_|cooldown|patience|wait|cycle")
# Overflows skip updates, and a step may be counted twice.
_SLACK_SHARE, _SLACK_STEPS = 0.25, 2
_SAME_SLOPE = 0.25


@dataclass(frozen=True)
class Counter:
    name: str
    crossing: Crossing
    first: float
    last: float
    # For each step, in the spans around the restart.
    rates_seen: tuple[float, ...]

    @property
    def is_total(self) -> bool:
        wraps = any(rate < 0 for rate in self.rates_seen)
        return bool(_TOTALS.fullmatch(roles.keys_of(self.name)[-1])) and not wraps

    @property
    def rates(self) -> tuple[float, ...]:
        """With no span to learn from, a total of at most one a step is taken to count from the start."""
        since_start = self.first / max(1, self.crossing.across.start.position)
        is_plain = self.is_total and self.crossing.counts_steps and since_start <= 1.05
        return tuple(rate for rate in self.rates_seen if rate >= 0) or ((since_start,) if is_plain else ())

    @property
    def growth(self) -> tuple[float, float]:
        """The least and the most that is usual."""
        length = self.crossing.across.length
        return min(self.rates) * length, max(self.rates) * length

    @property
    def rounding(self) -> float:
        return _SLACK_STEPS * max(1, *self.rates) if self.crossing.counts_steps else 0

    @property
    def slack(self) -> float:
        return self.rounding + _SLACK_SHARE * self.growth[1]

    @property
    def carries_on(self) -> bool:
        grown = self.last - self.first
        if not self.rates or self.first <= self.slack / 2 or grown <= 0:
            return False
        return self.growth[0] - self.slack <= grown <= self.growth[1] + self.slack

    @property
    def falls_short(self) -> bool:
        if not self.crossing.counts_steps or not self.rates:
            return self.last < self.first or (self.last == self.first and min(self.rates, default=0) > 0)
        return self.last - self.first < self.growth[0] - self.slack - self.growth[0] / 4

    @property
    def began_again(self) -> bool:
        """It has counted just the steps since the restart, and not from where it stood."""
        if not (self.crossing.counts_steps and any(self.rates)):
            return self.is_total and self.last < self.first
        length = self.crossing.across.length
        fits = any(rate and abs(self.last - rate * length) <= self.rounding for rate in self.rates)
        return (fits and self.first > 2 * self.rounding) or (self.is_total and self.last < self.first)

    @property
    def ran_ahead(self) -> bool:
        is_measured = self.is_total and self.crossing.counts_steps and any(self.rates)
        return is_measured and self.last - self.first > self.growth[1] + max(self.slack, self.first / 2)

    def told(self) -> str:
        went = f"The counter {quoted(self.name)} went from {self.first:.10g} to {self.last:.10g}"
        if self.carries_on or not (any(self.rates) and self.crossing.counts_steps):
            return f"{went} {self.crossing.where}."
        return f"{went} {self.crossing.where}, where about {self.first + self.growth[1]:.0f} was due."


def check(crossing: Crossing) -> Parts:
    rows = {}
    for role, cause in _CAUSES.items():
        found = list(of_role(crossing, role))
        if broken := _broken(role, found, crossing):
            harmless = role == roles.LOADER and _has_new_seed(crossing)
            rows[parts.part_lost_by(cause)] = lost(None if harmless else cause, broken.told())
        elif role == roles.SCHEDULER and _rate_rose(crossing):
            told = f"The learning rate had been falling, and rose {crossing.where}"
            rows["schedule"] = unknown(f"{told}, as at a reset or a warm restart: log it.")
        elif shown := _kept(role, found):
            rows[parts.part_lost_by(cause)] = shown
    return rows


def of_role(crossing: Crossing, role: roles.Role) -> Iterator[Counter]:
    for name in crossing.across.start.content.numbers_of(role):
        if (both := crossing.across.numbers(name)) and both[0] > 0 and not _STAGE.search(name):
            is_whole = both[0] % 1 == both[1] % 1 == 0
            if is_whole and (role == roles.LOADER or roles.is_counter(name)):
                ends = ((span.numbers(name), span.length) for span in crossing.around)
                rates = tuple((each[1] - each[0]) / length for each, length in ends if each)
                yield Counter(name, crossing, *both, rates)


def updates(crossing: Crossing) -> float | None:
    """How many the optimizer made across the restart, by its own count."""
    totals = (each for each in of_role(crossing, roles.OPTIMIZER) if each.is_total)
    return max((each.last - each.first for each in totals if each.last > each.first), default=None)


def _broken(role: roles.Role, found: list[Counter], crossing: Crossing) -> Counter | None:
    if role == roles.LOADER:
        # A position wraps when its epoch ends, and may then look as if it had begun again.
        if any("epoch" in roles.keys_of(name)[-1:] and _grew(crossing, name) for name in _loaders(crossing)):
            found = [each for each in found if "seen" in each.name]
        return next((each for each in found if each.began_again), None)
    totals = [each for each in found if each.is_total]
    # The count of one parameter may stand still for as long as it gets no gradient.
    short = totals if role != roles.OPTIMIZER or all(each.falls_short for each in totals) else []
    reset = next((each for each in found if each.began_again), None)
    if role == roles.SCHEDULER:
        ahead = next((each for each in totals if each.ran_ahead), None)
        if ahead or _rate_carries_on(crossing):
            return ahead
    return reset or next((each for each in short if each.falls_short), None)


def _kept(role: roles.Role, found: list[Counter]) -> Part | None:
    """For the weights, the optimizer and the average, a counter can be restored without the tensors."""
    if role == roles.LOADER:
        found = [each for each in found if not _TALLY.search(each.name) or _is_inside_a_loader(each.name)]
        found = [each for each in found if "epoch" not in roles.keys_of(each.name)[-1:]]
    elif role != roles.SCHEDULER:
        return None
    return next((kept(each.told()) for each in found if each.carries_on), None)


def _is_inside_a_loader(name: str) -> bool:
    return roles.role_of(name.rpartition("/")[0] or name.rpartition(".")[0]) == roles.LOADER


def _loaders(crossing: Crossing) -> dict[str, float]:
    return crossing.across.start.content.numbers_of(roles.LOADER)


def _grew(crossing: Crossing, name: str) -> bool:
    both = crossing.across.numbers(name)
    return both is not None and both[1] > both[0]


def _has_new_seed(crossing: Crossing) -> bool:
    """A loader that begins again in a new order replays nothing."""
    seeds = (crossing.across.numbers(name) for name in _loaders(crossing) if "seed" in name)
    return any(both and both[0] != both[1] for both in seeds)


def _rate_carries_on(crossing: Crossing) -> bool:
    """Some trainers build a new scheduler, and shift it by the restored step."""
    before, across = _slopes(crossing)
    return before < 0 and abs(across / before - 1) < _SAME_SLOPE


def _rate_rose(crossing: Crossing) -> bool:
    before, across = _slopes(crossing)
    return before < 0 < across


def _slopes(crossing: Crossing) -> list[float]:
    """Of the saved learning rate, before the restart and across it. NaN where there is none."""
    return [
        (span.end.learning_rate - span.start.learning_rate) / span.length
        if span and span.start.learning_rate is not None and span.end.learning_rate is not None
        else math.nan
        for span in (crossing.before, crossing.across)
    ]
