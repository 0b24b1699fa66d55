"""Follow a log's files, and turn what they hold into a history."""

import re
from collections import Counter, defaultdict

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Missing, Problem, logger
from chaosmltrain.logs import names
from chaosmltrain.logs.assembly import Assembly
from chaosmltrain.logs.choice import choose
from chaosmltrain.logs.formats import mlflow
from chaosmltrain.logs.history import History
from chaosmltrain.logs.ordering import Part, natural
from chaosmltrain.logs.query import LogQuery
from chaosmltrain.logs.recording import Key, Series
from chaosmltrain.logs.sources.explanation import explain
from chaosmltrain.logs.sources.finding import Found, Tier, find_files
from chaosmltrain.logs.sources.versions import Version, Versions
from chaosmltrain.storage import open_store
from chaosmltrain.storage.base import Store

# The first lines of a log may be of a rare kind. After so many points a drill keeps to its metric.
_SETTLED_POINTS = 10


class LogReader:
    """Each `read` costs only the new bytes, and returns the same object while nothing has changed."""

    def __init__(self, query: LogQuery, access: Access) -> None:
        _check_pattern(query)
        self._query, self._access = query, access
        self._stores: dict[str, Store] = {}
        self._versions = Versions(query)
        self._assembly = Assembly()
        self._polls = 0
        self._warned: set[str] = set()
        # The last history, where it was found, and the sizes of all that it was made from.
        self._history: History | None = None
        self._tier: Tier | None = None
        self._key: Key | None = None
        self._sizes: list[tuple[Series, int]] | None = None

    def read(self, keep_replaced: bool = False) -> History:
        """Raises `Missing` while there is no point yet.

        `keep_replaced` is for a drill, whose faults are placed by attempt and step: points read from a file
        that was since overwritten stay, as an earlier attempt, and the choice of files and metric holds.
        """
        self._polls += 1
        found = self._find(keep_replaced)
        self._versions.keep_only(set(found), keep_replaced)
        for tier in [self._tier] if keep_replaced and self._tier is not None else Tier:
            files = [file for file in found.values() if file.tier == tier]
            if history := self._read_tier(tier, files, keep_replaced):
                self._tier = tier
                return history
        versions = [*self._versions.gone, *self._versions.current.values()]
        raise explain(self._query, versions)

    def _find(self, in_drill: bool) -> dict[str, Found]:
        found: dict[str, Found] = {}
        absent = []
        for number, location in enumerate(self._query.locations):
            if location not in self._stores:
                self._stores[location] = open_store(location, self._access)
            if (files := find_files(self._stores[location], location, number)) is None:
                absent.append(location)
            for file in files or ():
                found.setdefault(file.entry.path, file)
        # A drill may name the file of an attempt to come. Otherwise a misspelt name would hide a restart.
        if absent and not (in_drill and (found or self._history)):
            raise Missing(f"`log` {', '.join(absent)} does not exist.")
        return found

    def _read_tier(self, tier: Tier, files: list[Found], in_drill: bool) -> History | None:
        if tier == Tier.VALIDATION and not self._query.metric:
            return None
        if tier == Tier.TRAINER_STATE:
            return self._read_newest_state(files) or (self._history if in_drill else None)
        current = self._versions.update(files, in_drill)
        gone = [version for version in self._versions.gone if version.tier == tier]
        return self._assemble(gone + current, in_drill)

    def _read_newest_state(self, files: list[Found]) -> History | None:
        """Each `trainer_state.json` holds all that the earlier ones do."""

        def recency(found: Found) -> tuple[object, ...]:
            return found.location, "checkpoint-" not in found.entry.path, natural(found.entry.path)

        for found in sorted(files, key=recency, reverse=True):
            if history := self._assemble(self._versions.update([found], in_drill=False), in_drill=False):
                return history
        return None

    def _assemble(self, versions: list[Version], in_drill: bool) -> History | None:
        recordings = [recording for version in versions for recording in version.recordings]
        for recording in recordings:
            if recording.flaw and recording.series and recording.flaw not in self._warned:
                self._warned.add(recording.flaw)
                logger.warning(f"{recording.flaw}; the damaged records are left out.")
        sizes = [(each, each.size) for r in recordings for each in (*r.series.values(), *r.sides.values())]
        if sizes == self._sizes:
            return self._history
        settled = self._history if in_drill and self._history else None
        key = self._key if settled and settled.points >= _SETTLED_POINTS else None
        if (key := key or choose(recordings, named=bool(self._query.metric))) is None:
            return None
        parts = _of_one_format(self._parts(versions, key, in_drill), settled.format if settled else None)
        if history := self._assembly.history(key, parts):
            self._history, self._key, self._sizes = history, key, sizes
        return history

    def _parts(self, versions: list[Version], key: Key, in_drill: bool) -> list[Part]:
        sides: defaultdict[object, list[Series]] = defaultdict(list)
        parts = []
        for version in versions:
            for recording in version.recordings:
                # MLflow's file store has a file for each name.
                beside = sides[mlflow.run_of(recording.path) or recording]
                beside += recording.sides.values()
                if (series := recording.series.get(key)) and series.size:
                    version.arrival = version.arrival or self._polls
                    parts.append(Part(series, beside, version, version.arrival if in_drill else 0))
        return parts


def _check_pattern(query: LogQuery) -> None:
    if query.pattern and not any(map(names.Wanted(query.metric), re.compile(query.pattern).groupindex)):
        group = names.canonical(query.metric or "loss")
        raise Problem(f"`pattern` needs a group (?P<{group}>...), and should have a group (?P<step>...).")


def _of_one_format(parts: list[Part], preferred: str | None) -> list[Part]:
    """A folder often has the same points as a table and as printed lines."""
    sizes: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for part in parts:
        sizes[part.file.location][part.series.format] += part.series.size
    chosen = {
        location: min(by, key=lambda name: (name != preferred, 2 * by[name] < max(by.values()), name))
        for location, by in sizes.items()
    }
    return [part for part in parts if part.series.format == chosen[part.file.location]]
