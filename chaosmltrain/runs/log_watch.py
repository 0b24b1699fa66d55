"""The logs that a run follows, and when it saw each point arrive."""

import threading
import time
from bisect import bisect_right
from contextlib import suppress
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.errors import Missing, Problem
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.logs.history import History, Position
from chaosmltrain.logs.query import LogQuery
from chaosmltrain.logs.sources.files import LogReader
from chaosmltrain.runs.current import current_run

_LOCAL_POLL_SECONDS = 0.05
_REMOTE_POLL_SECONDS = 1.0
_BARE_LOGS_KEPT = 8
_QUIET_INTERVALS = 10
_QUIET_SECONDS = 2.0
# A buffer may be flushed once on its timer and once at the exit, and a burst may be read in pieces.
_GROWTHS_OF_LIFE = 3


class Sighting(NamedTuple):
    """At this time on our clock, the log was first seen to hold so many points."""

    time: float
    points: int
    step: int


class LogWatch:
    def __init__(self, source: LogQuery, access: Access) -> None:
        self.source = source
        self.sightings: list[Sighting] = []
        # Where the log stood when the run first found points in it.
        self.first_look: Position | None = None
        # By fault: how many points the log had when the platform first said that the old attempt was gone.
        self.replaced_at: dict[int, int] = {}
        self._run = current_run()
        self._access = access
        self._reader: LogReader | None = None
        self._reading = threading.Lock()
        self._follower: threading.Thread | None = None
        self._read_seconds = 0.0

    @property
    def interval(self) -> float:
        remote = any("://" in location for location in self.source.locations)
        return max(_REMOTE_POLL_SECONDS if remote else _LOCAL_POLL_SECONDS, min(5.0, 4 * self._read_seconds))

    @property
    def usual_burst(self) -> int:
        """How many points tend to arrive at once."""
        bursts = [later.points - earlier.points for earlier, later in pairwise(self.sightings[-50:])]
        return int(median(bursts)) if bursts else 0

    def is_quiet(self, timeout: float) -> bool:
        """Has the log been silent for much longer than it usually is?"""
        gaps = [later.time - earlier.time for earlier, later in pairwise(self.sightings[-50:])]
        limit = _QUIET_INTERVALS * median(gaps) if gaps else timeout / 2
        return time.time() - self.sightings[-1].time >= max(limit, min(_QUIET_SECONDS, timeout / 2))

    def kept_growing(self, points: int) -> bool:
        """Has the log grown beyond so many points more often, and for longer, than late output explains?"""
        later = self.sightings[bisect_right(self.sightings, points, key=lambda sighting: sighting.points) :]
        return len(later) >= _GROWTHS_OF_LIFE and later[-1].time - later[0].time >= _QUIET_SECONDS

    def read(self) -> History:
        with self._reading:
            start = time.thread_time()
            self._reader = self._reader or LogReader(self.source, self._access)
            history = self._reader.read(keep_replaced=self._run.is_drill)
            self._read_seconds = time.thread_time() - start
            self.first_look = self.first_look or history.end
            if not self.sightings or history.points > self.sightings[-1].points:
                self.sightings.append(Sighting(time.time(), history.points, history.last_step))
            return history

    def forget_points(self) -> None:
        with self._reading:
            self._reader = None

    def await_points(self, deadline: Deadline) -> History:
        """A log that does not exist yet, or has no point yet, is awaited until the deadline."""
        reason = ""
        for _ in deadline.polls(f"a first point in {self.source.key}", self.interval):
            job = self._run.default_witness() if self._run.default_witness else None
            try:
                return self.read()
            except Missing as missing:
                reason = str(missing)
            if job and job.ended:
                raise Problem(f"{reason} No more will come: {job.detail}.")
        raise Problem(f"{reason} Waited {deadline.seconds:g} s." if deadline.seconds else reason)

    def seen_at(self, index: int) -> float | None:
        """When the point at `index` arrived, if that was while the run watched."""
        which = bisect_right(self.sightings, index, key=lambda sighting: sighting.points)
        return self.sightings[which].time if 0 < which < len(self.sightings) else None

    def follow_until(self, closed: threading.Event) -> None:
        """Keep reading in the background: it times the points, and saves those that a restart overwrites."""

        def follow() -> None:
            while not closed.wait(self.interval):
                with suppress(Problem):  # The next probe meets the same problem, and reports it.
                    self.read()

        if self._follower is None:
            self._follower = threading.Thread(target=follow, daemon=True)
            self._follower.start()


class LogWatches:
    def __init__(self) -> None:
        self._watches: dict[LogQuery, LogWatch] = {}
        self._lock = threading.Lock()

    def watch(self, source: LogQuery, access: Access) -> LogWatch:
        with self._lock:
            if source not in self._watches:
                self._watches[source] = LogWatch(source, access)
                if not current_run().is_drill and len(self._watches) > _BARE_LOGS_KEPT:
                    # A notebook may look at thousands of logs.
                    list(self._watches.values())[-_BARE_LOGS_KEPT - 1].forget_points()
            return self._watches[source]

    def all(self) -> list[LogWatch]:
        with self._lock:
            return list(self._watches.values())

    def include(self, locations: tuple[str, ...], access: Access) -> list[LogWatch]:
        """The watches on these files, with whatever metric the probes chose."""
        known = [watch for watch in self.all() if watch.source.locations == locations]
        return known or [self.watch(LogQuery(locations), access)]

    def require(self, locations: tuple[str, ...], access: Access) -> None:
        """Refuse a fault that could not be placed in the log that it was given."""
        self.include(locations, access)[-1].await_points(Deadline(0))

    def mark(self) -> dict[str, Position]:
        """Where each log stands. One that cannot be read is left out, so its probes will be inconclusive."""
        marks = {}
        for watch in self.all():
            with suppress(Problem):
                marks[watch.source.key] = watch.read().end
        return marks

    def follow_until(self, closed: threading.Event) -> None:
        for watch in self.all():
            if watch.sightings:
                watch.follow_until(closed)


def watch_log(
    log: tuple[str, ...] | None, metric: str | None, pattern: str | None, access: Access
) -> LogWatch:
    """The run's watch on a log. With none given, that is the output of the trainer that the run started."""
    run = current_run()
    locations = log or run.default_log
    if not locations:
        raise Problem("`log` is required, since this run has started no trainer whose output could serve.")
    watch = run.part(LogWatches).watch(LogQuery(locations, metric, pattern), access)
    if run.is_drill:
        watch.follow_until(run.closed)
    return watch
