"""From values to places on a chart, in percent of its width or height."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# Losses that span more than this factor hide their tail on a linear axis.
_LOG_FROM = 30
_TINY = 1e-200


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    log: bool = False

    @staticmethod
    def around(values: Sequence[float], margin: float, may_be_log: bool = False) -> "Scale":
        low, high = min(values, default=0), max(values, default=1)
        if may_be_log and low > 1e-30 and _LOG_FROM * low < high < 1e100:
            factor = (high / low) ** margin
            return Scale(low / factor, high * factor, log=True)
        is_flat = high - low <= max(abs(high) * 1e-9, _TINY)
        room = (abs(high) / 10 if abs(high) > _TINY else 1) if is_flat else (high - low) * margin
        return Scale(low - room, high + room)

    def at(self, value: float) -> float:
        return round(self.places([min(self.high, max(self.low, value))])[0], 2)

    def places(self, values: Iterable[float]) -> list[float]:
        """For many values, all of which the scale holds."""
        low, high = (math.log(self.low), math.log(self.high)) if self.log else (self.low, self.high)
        stretch = 100 / (high - low)
        return [(value - low) * stretch for value in (map(math.log, values) if self.log else values)]

    def with_headroom(self, share: float) -> "Scale":
        if self.log:
            return Scale(self.low, self.high * (self.high / self.low) ** share, log=True)
        return Scale(self.low, self.high + (self.high - self.low) * share)

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high

    def ticks(self, most: int, whole: bool = False) -> list[tuple[float, str]]:
        """Round values, each with its place and its label."""
        if self.log:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            values = [m * 10.0**p for p in powers for m in ((1, 3) if len(powers) <= 5 else (1,))]
            values = list(filter(self.holds, values))
            shown = values[:: len(values) // (most + 1) + 1]
            return [(self.at(value), f"{value:.1g}" if value >= 1e4 else f"{value:g}") for value in shown]
        rough = max((self.high - self.low) / most, 1 if whole else 0)
        unit = 10.0 ** math.floor(math.log10(rough))
        gap = unit * next(m for m in (1, 2, 5, 10, 20) if unit * m >= rough)
        values = [gap * n for n in range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)]
        return [(self.at(value), _label(value, gap, whole)) for value in values]


def _label(value: float, gap: float, whole: bool) -> str:
    if whole:
        for size, suffix in ((1e6, "M"), (1e3, "k")):
            if gap >= size and value:
                return f"{value / size:,.0f}{suffix}"
        return f"{value:,.0f}"
    if value and not 1e-3 <= abs(value) < 1e5:
        mantissa, _, exponent = f"{value:.3e}".partition("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    return f"{value:.6g}"
