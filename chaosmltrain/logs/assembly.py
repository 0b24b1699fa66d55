"""Put the files' points together as one history, redoing only what has changed."""

from itertools import pairwise

from chaosmltrain.logs.history import History
from chaosmltrain.logs.numbering import Unit, unit_of
from chaosmltrain.logs.ordering import Chain, Part, arrange
from chaosmltrain.logs.recording import Key, Series
from chaosmltrain.logs.track import Track
from chaosmltrain.logs.values import EARLIEST_DATE

# Of files written side by side the first is followed, unless it has fallen this many points behind.
_SILENT_POINTS = 10
# Spreadsheets keep a date as the days since 1900.
_SERIAL_2010, _SERIAL_2050, _DAYS_IN_A_YEAR = 40_179, 54_789, 365


class Assembly:
    def __init__(self) -> None:
        # By their first series.
        self._tracks: dict[Series, Track] = {}

    def history(self, key: Key, parts: list[Part]) -> History | None:
        groups = arrange(parts)
        unit = unit_of(key, [part.series for group in groups for chain in group for part in chain])
        known, self._tracks = self._tracks, {}
        followed: list[Track] = []
        for group in groups:
            before = followed[-1] if followed else None
            tracks = [_track(chain, key, unit, before, known.get(chain[0].series)) for chain in group]
            self._tracks |= {chain[0].series: track for chain, track in zip(group, tracks, strict=True)}
            if tracks := [track for track in tracks if track.size]:
                followed.append(_leader(tracks))
        if not followed:
            return None
        series = [each for track in followed for each in track.taken]
        with_times = _has_a_clock(series)
        attempts = tuple(attempt for track in followed for attempt in track.attempts(with_times))
        return History(series[-1].format, series[-1].label, attempts, unit)


def _track(chain: Chain, key: Key, unit: Unit, before: Track | None, track: Track | None) -> Track:
    """Carries `track` on, unless what it was built from has changed."""
    first = chain[0].series
    counts_on = unit == "point" or (unit == "step" and ("epoch" in first or "total" in first))
    before = before if counts_on else None
    if not track or not track.can_follow([part.series for part in chain], unit, before):
        track = Track(key, unit, first.format, before)
    for part in chain:
        track.follow(part.series, part.sides)
    return track


def _leader(tracks: list[Track]) -> Track:
    if len(tracks) == 1:
        return tracks[0]
    # Pipeline stages that compute no loss may log zero.
    tracks = [track for track in tracks if track.attempts()[0].losses[0] != 0] or tracks
    leader, ours = tracks[0], tracks[0].attempts()
    for track in tracks[1:]:
        theirs = track.attempts()
        ahead = len(theirs[-1]) - int(theirs[-1].steps.searchsorted(ours[-1].last_step, side="right"))
        if len(theirs) >= len(ours) and ahead > _SILENT_POINTS:
            leader, ours = track, theirs
    return leader


def _has_a_clock(series: list[Series]) -> bool:
    """A `time` that is no date may be how long a step took, or start again with each process."""
    if any(each["time"][0] > EARLIEST_DATE for each in series):
        return True
    first, last = series[0]["time"][0], series[-1]["time"][-1]
    if any(each.clock_fell for each in series) or not last > first:
        return False
    if _SERIAL_2010 < first < _SERIAL_2050 and last - first < _DAYS_IN_A_YEAR:
        return False  # Probably a spreadsheet's days, but too much like seconds to convert.
    return all(later["time"][0] >= earlier["time"][-1] for earlier, later in pairwise(series))
