"""A save has several steps, and a kill in its first file tests only one. Which others could do harm? Pure."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from chaosmltrain.local.gate import Write

_LAST_FILES = 2


class Moment(NamedTuple):
    """A file has just been opened and is empty, or else is about to be given its name."""

    pattern: PurePath
    is_opened: bool
    on_warning: bool = False


class Sighting(NamedTuple):
    """The job gave a name new contents."""

    write: Write
    time: float
    name_was_free: bool

    @property
    def moment(self) -> Moment:
        return Moment(_pattern(self.write.path), self.write.in_place)


def worth_a_kill(seen: Sequence[Sighting], ends: Sequence[tuple[float, float]], place: str) -> list[Moment]:
    """The likeliest to do harm come first. Each launch's end is a span, which begins with any warning."""
    steps, folder = _without_drafts(seen), _pattern(place)
    warned = {each for each in steps if any(begin < each.time < end for begin, end in ends)}
    usual = _repeated([each for each in steps if each not in warned], [end for _, end in ends])
    saving = [moment for moment in usual if moment.pattern.is_relative_to(folder)]
    emptying = _leaving_a_name_empty(steps)
    # A pointer to the newest checkpoint may lie beside their folder.
    beside = [moment for moment in usual if moment.pattern.is_relative_to(folder.parent)]
    struck = [moment for moment in saving[:1] if moment.is_opened]
    on_warning = [
        moment._replace(on_warning=True)
        for moment in sorted({each.moment for each in warned} - set(usual))
        if moment.pattern.is_relative_to(folder) and (moment.is_opened or moment in emptying)
    ]
    chosen = [*(m for m in (*saving, *beside) if m in emptying), *on_warning, *saving[1:][-_LAST_FILES:]]
    return [moment for moment in dict.fromkeys(chosen) if moment not in struck]


def _without_drafts(seen: Sequence[Sighting]) -> list[Sighting]:
    """A draft is written under one name, and then renamed, alone or with its folder."""
    drafts = {_pattern(each.write.source) for each in seen if each.write.source}
    return [
        each
        for each in seen
        if drafts.isdisjoint((moment := each.moment).pattern.parents)
        and not (moment.is_opened and moment.pattern in drafts)
    ]


def _repeated(steps: Sequence[Sighting], ends: Sequence[float]) -> list[Moment]:
    """What each launch writes only once, such as its settings, is no part of a save."""
    by_launch = Counter((each.moment, sum(end < each.time for end in ends)) for each in steps)
    repeated = {moment for (moment, _), count in by_launch.items() if count > 1}
    return [moment for moment in dict.fromkeys(each.moment for each in steps) if moment in repeated]


def _leaving_a_name_empty(steps: Sequence[Sighting]) -> set[Moment]:
    """The name held a file before, and for an instant holds an empty one, or none."""
    used, found = set[str](), set()
    for each in steps:
        if each.write.path in used if each.name_was_free else each.write.in_place:
            found.add(each.moment)
        used.add(each.write.path)
    return found


def _pattern(path: str) -> PurePath:
    return PurePath(re.sub(r"\d+(\.\d+)?", "#", path))
