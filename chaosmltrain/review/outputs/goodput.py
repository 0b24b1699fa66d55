"""Where everything goes on the forecast's chart of goodput over the checkpoint interval, in percent."""

from typing import NamedTuple

from chaosmltrain.review import wording
from chaosmltrain.review.outputs.charts import Mark, path
from chaosmltrain.review.outputs.scales import Scale
from chaosmltrain.review.report import Forecast

_UNITS = {"s": 1, "min": 60, "h": 3600, "d": 86400}
_TICKS = {0.01: "10 ms", 0.1: "0.1 s"} | {
    count * size: f"{count} {unit}" for unit, size in _UNITS.items() for count in (1, 5, 20)
}
# So much room does a label need on a phone.
_TICK_GAP = 14


class GoodputChart(NamedTuple):
    line: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    # The `extent` of each is its height.
    marks: list[Mark]
    # The height below which Spot costs more than on-demand.
    break_even: float


def goodput_chart(forecast: Forecast) -> GoodputChart:
    x, y = Scale(forecast.curve[0][0], forecast.curve[-1][0], log=True), Scale(0, 1)
    ticks: list[tuple[float, str]] = []
    for seconds, label in _TICKS.items():
        if x.holds(seconds) and (not ticks or x.at(seconds) - ticks[-1][0] >= _TICK_GAP):
            ticks.append((x.at(seconds), label))
    marks = [
        Mark(x.at(outlook.interval_seconds), wording.OUTLOOKS[key].lower(), y.at(outlook.goodput), key)
        for key, outlook in forecast.outlooks.items()
    ]
    heights = [(y.at(share), f"{share:.0%}") for share in (0, 0.25, 0.5, 0.75, 1)]
    return GoodputChart(path(forecast.curve, x, y), ticks, heights, marks, y.at(forecast.break_even_goodput))
