"""Records whose cells have names: JSON objects, and the rows of a table."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

from chaosmltrain.logs import limits, names
from chaosmltrain.logs.formats.layout import Layout, Recorder, best_of_each_role

_SHAPES_KEPT = 4096


def flatten(record: dict[str, Any], prefix: str = "", depth: int = limits.JSON_DEPTH) -> dict[str, Any]:
    flat = {}
    for key, value in record.items():
        if not isinstance(value, dict):
            flat[prefix + key] = value
        elif depth > 1:
            flat.update(flatten(value, f"{prefix}{key}/", depth - 1))
    return flat


@lru_cache(maxsize=_SHAPES_KEPT)
def qualify(labels: tuple[str, ...], phase: str, label: str | None) -> tuple[str, ...]:
    """The names of a record that says in other cells which phase it is of, or which metric its `value` is."""
    if label is not None:
        labels = tuple(label if names.canonical(each) == "value" else each for each in labels)
    if names.is_validation(phase):
        labels = tuple(each if names.loss_grade(each) is None else f"val_{each}" for each in labels)
    return labels


def qualifiers(labels: tuple[str, ...]) -> tuple[list[int], int | None]:
    """The cells that may name the phase, and the one that names the metric."""
    phases = [index for index, label in enumerate(labels) if names.role(label) == "phase"]
    has_value = any(names.canonical(label) == "value" for label in labels)
    return phases, best_of_each_role(labels).get("label") if has_value else None


class Records:
    def __init__(self, recorder: Recorder, format: str) -> None:
        self._recorder, self._format = recorder, format
        self._study = lru_cache(_SHAPES_KEPT)(lambda each: (recorder.layout(each, format), *qualifiers(each)))

    def add_object(self, record: dict[str, Any]) -> bool:
        if dict in map(type, record.values()):
            record = flatten(record)
        return self.add(tuple(record), tuple(record.values()))

    def add_objects(self, records: list[dict[str, Any]]) -> bool:
        """All at once, or none if they are not all alike."""
        if dict in map(type, records[0].values()):
            records = list(map(flatten, records))
        labels = tuple(records[0])
        alike = all(map(labels.__eq__, map(tuple, records)))
        return alike and self.add_many(
            labels, len(records), lambda at: [*map(itemgetter(labels[at]), records)]
        )

    def add(self, labels: tuple[str, ...], cells: Sequence[Any]) -> bool:
        """False if there was nothing to keep."""
        layout, phases, label = self._study(labels)
        if phases or label is not None:
            metric = None if label is None or cells[label] is None else str(cells[label])
            layout = self._qualified(labels, [cells[at] for at in phases], metric)
        self._recorder.add(layout, cells)
        return bool(layout)

    def add_many(self, labels: tuple[str, ...], count: int, column: Callable[[int], Sequence[Any]]) -> bool:
        """False if they have to be added one by one."""
        layout, phases, label = self._study(labels)
        columns = [column(at) for at in phases]
        if label is not None or any(cells.count(cells[0]) < count for cells in columns):
            return False
        layout = self._qualified(labels, [cells[0] for cells in columns], None)
        if layout:
            self._recorder.add_many(layout, count, column)
        return bool(layout)

    def _qualified(self, labels: tuple[str, ...], phases: list[Any], metric: str | None) -> Layout:
        phase = " ".join([cell for cell in phases if isinstance(cell, str)])
        return self._recorder.layout(qualify(labels, phase, metric), self._format)
