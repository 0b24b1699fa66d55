"""Of several ranks that print to one file, follow one."""

from dataclasses import dataclass, field

import numpy as np

from chaosmltrain.logs.recording import Array, Series

# Another rank takes over once it is ahead, with this many lines since the followed one last printed.
_SILENT_LINES = 10

_Place = tuple[float, float]


@dataclass
class _Rank:
    last: _Place
    rewinds: int
    first: _Place
    # Its rows since it last went back, and since the followed rank last printed.
    waiting: list[tuple[int, _Place]] = field(default_factory=list)
    waiting_since: int = -1


class Ranks:
    def __init__(self) -> None:
        self._ranks: dict[float, _Rank] = {}
        self._followed: _Rank | None = None
        self._taken = 0

    def rows(self, series: Series, start: int, stop: int) -> Array:
        """The rows to keep. Some may lie before `start`, held back until their rank took over."""
        columns = [np.nan_to_num(series[name][start:stop], nan=-1) for name in ("rank", "epoch", "counter")]
        zero = (series["value"][start:stop] == 0).tolist()
        kept: list[int] = []
        for row, number, epoch, count in zip(range(start, stop), *(c.tolist() for c in columns), strict=True):
            place, followed = (epoch, count), self._followed
            if (rank := self._ranks.get(number)) is None:
                # One that first appears in mid-training comes from a restart with other ranks.
                rewinds = followed.rewinds + (place != followed.first) if followed else 0
                rank = self._ranks[number] = _Rank(place, rewinds, place)
            elif place < rank.last:
                rank.rewinds, rank.first, rank.waiting = rank.rewinds + 1, place, []
            rank.last = place
            if rank is followed:
                kept.append(row)
                self._taken += 1
            elif not zero[row - start]:  # Ranks that compute no loss may print zero.
                kept += self._wait(rank, row)
        return np.array(kept, np.int64)

    def _wait(self, rank: _Rank, row: int) -> list[int]:
        followed = self._followed
        if rank.waiting_since != self._taken:
            rank.waiting, rank.waiting_since = [], self._taken
        rank.waiting.append((row, rank.last))
        if followed and (len(rank.waiting) < _SILENT_LINES or rank.last <= followed.last):
            return []
        self._followed = rank
        self._taken += 1
        if followed is None or rank.rewinds > followed.rewinds:
            return [row for row, _ in rank.waiting]
        return [row for row, place in rank.waiting if place > followed.last]
