"""Tell a restart from a step that is only printed again, by ranks without labels or by a progress bar."""

import numpy as np

from chaosmltrain.logs.recording import Array

# Several writers show themselves by repeating one of the first steps, or two steps in a row.
_FIRST_STEPS = 2
# How many steps one writer may lag behind another.
_LAG_STEPS = 8


class Cutter:
    def __init__(self, repeats: bool) -> None:
        """`repeats` if the latest step may be logged again at any time."""
        self._repeats = repeats
        self._last: int | None = None
        self._writers = 1
        self._steps_since_repeat = 0
        # How often each of the latest steps was printed.
        self._copies: dict[int, int] = {}

    def sort_out(self, steps: Array) -> tuple[Array, list[int]]:
        """Which rows to keep, and which of the kept begin an attempt."""
        keep, cuts, dropped = np.ones(len(steps), bool), [], 0
        is_rising = (self._last is None or steps[0] > self._last) and (np.diff(steps) > 0).all()
        # Of a rising stretch only the end matters to what comes next.
        for row, step in enumerate((steps[-2 * _LAG_STEPS :] if is_rising else steps).tolist()):
            if self._last is not None and step <= self._last:
                if self._is_copy(step):
                    keep[row], dropped = False, dropped + 1
                    continue
                cuts.append(row - dropped)
                self._copies.clear()
            self._advance(step)
        return keep, cuts

    def _advance(self, step: int) -> None:
        self._last, self._copies[step] = step, 1
        if len(self._copies) > _LAG_STEPS:
            del self._copies[next(iter(self._copies))]
        self._steps_since_repeat += 1
        if self._steps_since_repeat >= 2 * _LAG_STEPS:
            self._writers = 1

    def _is_copy(self, step: int) -> bool:
        copies = self._copies.get(step, 0)
        if step != self._last:
            is_copy = 0 < copies < self._writers
        elif self._repeats:
            return True
        else:
            is_copy = self._writers > 1 or self._steps_since_repeat <= _FIRST_STEPS
            self._writers = max(self._writers, copies + 1 if is_copy else 1)
            self._steps_since_repeat = 0
        if is_copy:
            self._copies[step] += 1
            self._steps_since_repeat = 0
        return is_copy
