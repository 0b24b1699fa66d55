"""Where the dots go that show how far each tensor moved, across a restart and around it."""

from typing import NamedTuple

from chaosmltrain.evidence.results import TensorMove
from chaosmltrain.review.outputs.scales import Scale
from chaosmltrain.review.report import Report

# Tensors that did not move at all stand in a column of their own, left of the logarithmic scale.
_ZERO_AT, _SCALE_FROM = 2, 12
_UNUSUAL = 2.75


class Row(NamedTuple):
    name: str
    # Each dot's kind, place and value.
    dots: list[tuple[str, float, str]]
    is_blamed: bool


class Moves(NamedTuple):
    rows: list[Row]
    ticks: list[tuple[float, str]]


def moves_chart(report: Report) -> Moves | None:
    moves = report.compared.moves if report.compared else ()
    sizes = [size for move in moves for size in _sizes(move).values() if size]
    if not sizes:
        return None
    scale = Scale(min(sizes) / 2, max(sizes) * 2, log=True)

    def placed(at: float) -> float:
        return round(_SCALE_FROM + at * (100 - _SCALE_FROM) / 100, 2)

    rows = [
        Row(
            move.name,
            [(kind, placed(scale.at(n)) if n else _ZERO_AT, f"{n:.2g}") for kind, n in _sizes(move).items()],
            _is_blamed(move, report),
        )
        for move in moves
    ]
    return Moves(rows, [(_ZERO_AT, "0"), *((placed(at), label) for at, label in scale.ticks(5))])


def _sizes(move: TensorMove) -> dict[str, float]:
    sizes = {"before": move.before, "after": move.after, "across": move.across}
    return {kind: size for kind, size in sizes.items() if size is not None and 0 <= size < 1e100}


def _is_blamed(move: TensorMove, report: Report) -> bool:
    usual, weights = max(move.before or 0, move.after or 0), report.parts.get("weights")
    if not (weights and weights.cause):
        return False
    if weights.cause == "weights_frozen":
        return not move.across and move.before != 0
    return f"`{move.name}`" in weights.evidence or (move.across or 0) > _UNUSUAL * usual > 0
