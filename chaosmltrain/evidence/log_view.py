"""All that a run has seen of one log, frozen at one moment. A timeline is derived from this alone."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import TYPE_CHECKING, NamedTuple

from chaosmltrain.evidence.observations import Fault, JobState

if TYPE_CHECKING:  # It loads NumPy.
    from chaosmltrain.logs.history import History, Position

_QUIET_INTERVALS = 10
_QUIET_SECONDS = 2.0
# A buffer may be flushed once on its timer and once at the exit, and a burst may be read in pieces.
_GROWTHS_OF_LIFE = 3


class Sighting(NamedTuple):
    """At this time on our clock, the log was first seen to hold so many points."""

    time: float
    points: int
    step: int


class JobReport(NamedTuple):
    """What the platform said of the job since a fault, and how many points the log had just afterwards."""

    time: float
    fault: int
    job: JobState
    points: int


@dataclass(frozen=True)
class LogView:
    key: str
    now: float
    history: History
    # Where the log stood when a drill first found points in it. A bare call answers for all of it.
    first_look: Position | None
    sightings: tuple[Sighting, ...]
    reports: tuple[JobReport, ...]
    faults: tuple[Fault, ...]

    @property
    def usual_burst(self) -> int:
        """How many points tend to arrive at once."""
        bursts = [later.points - earlier.points for earlier, later in pairwise(self.sightings[-50:])]
        return int(median(bursts)) if bursts else 0

    def is_quiet(self, timeout: float) -> bool:
        """Has the log been silent for much longer than it usually is?"""
        gaps = [later.time - earlier.time for earlier, later in pairwise(self.sightings[-50:])]
        limit = _QUIET_INTERVALS * median(gaps) if gaps else timeout / 2
        return self.now - self.sightings[-1].time >= max(limit, min(_QUIET_SECONDS, timeout / 2))

    def kept_growing(self, points: int) -> bool:
        """Has the log grown beyond so many points more often, and for longer, than late output explains?"""
        later = self.sightings[self._first_beyond(points) :]
        return len(later) >= _GROWTHS_OF_LIFE and later[-1].time - later[0].time >= _QUIET_SECONDS

    def seen_at(self, index: int) -> float | None:
        """When the point at `index` arrived, if that was while the run watched."""
        which = self._first_beyond(index)
        return self.sightings[which].time if 0 < which < len(self.sightings) else None

    def points_at(self, moment: float) -> int:
        return max((seen.points for seen in self.sightings if seen.time <= moment), default=0)

    def _first_beyond(self, points: int) -> int:
        return bisect_right(self.sightings, points, key=lambda sighting: sighting.points)
