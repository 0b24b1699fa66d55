"""Which checkpoints lie on the two sides of a restart. Only their names, counters and times are used."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from posixpath import split
from typing import NamedTuple

from chaosmltrain.saves import names
from chaosmltrain.saves.model import Checkpoint
from chaosmltrain.saves.recency import SAME_MOMENT_SECONDS


class Placed(NamedTuple):
    position: int
    checkpoint: Checkpoint


class Restart(NamedTuple):
    """In the unit of the checkpoints' positions."""

    last_before: int
    first_after: int
    # From one point of the log to the next.
    stride: int
    # How far the log got after it.
    reached: int
    may_count_from_zero: bool


class Sides(NamedTuple):
    # Up to the one that the job resumed from, and from the next that it wrote. Oldest first.
    before: Sequence[Placed]
    after: Sequence[Placed]
    # False if the restart may lie elsewhere than between the two. What is lost there is still lost.
    is_sure: bool = True
    # Another restart follows each of these positions. A span with one in it does not show what is usual.
    breaks: tuple[int, ...] = ()


Pair = tuple[Placed, Placed]


Clock = Callable[[Sequence[Checkpoint]], list[Placed]]


def steps(checkpoints: Sequence[Checkpoint]) -> list[Placed]:
    """Keras and TensorFlow may have only the optimizer's count for a step, which a restart can reset."""
    found, start, counted = list[Placed](), 0, 0
    for each in sorted(set(checkpoints), key=lambda each: (_series(each), _parsed(each).position)):
        step, parsed = each.step, _parsed(each)
        if step is not None and each.format in ("keras", "tensorflow") and parsed.position:
            follows = bool(found) and _series(found[-1].checkpoint) == _series(each)
            start = 0 if not follows else found[-1].position if step <= counted else start
            step, counted = start + step if parsed.stated_step is None else parsed.stated_step, step
        if step is not None:
            found.append(Placed(step, each))
    return found


def epochs(checkpoints: Sequence[Checkpoint]) -> list[Placed]:
    def epoch(checkpoint: Checkpoint) -> int | None:
        parsed = _parsed(checkpoint)
        names_its_step = parsed.step is not None and parsed.step == checkpoint.step
        by_name = parsed.position[0] if parsed.position and not names_its_step else None
        return by_name if checkpoint.epoch is None else checkpoint.epoch

    return [Placed(position, each) for each in checkpoints if (position := epoch(each)) is not None]


def _series(checkpoint: Checkpoint) -> tuple[str, str]:
    return checkpoint.folder, _parsed(checkpoint).series


def _parsed(checkpoint: Checkpoint) -> names.Name:
    return names.parse(split(checkpoint.name)[1])


def in_order(checkpoints: Sequence[Checkpoint], clock: Clock) -> list[Placed]:
    """Those of the job that saved last, one for each position."""
    jobs = defaultdict(list)
    for each in clock(checkpoints):
        jobs[names.without_launch(each.checkpoint.folder)].append(each)

    def merit(each: Placed) -> tuple[bool, bool, float]:
        return (
            "optimizer" in each.checkpoint.holds,
            "best" not in each.checkpoint.name,
            each.checkpoint.modified,
        )

    job = max(jobs.values(), key=lambda found: (len(found) > 1, max(map(merit, found))), default=[])
    by_position, found = {each.position: each for each in sorted(job, key=merit)}, list[Placed]()
    for _, each in sorted(by_position.items()):
        # One that is older than a save before it was left by an earlier run.
        if not found or each.checkpoint.modified > found[-1].checkpoint.modified - SAME_MOMENT_SECONDS:
            found.append(each)
    return found


def sides(saves: Sequence[Placed], restart: Restart) -> list[Sides]:
    """More than one if the log leaves it open. None if no checkpoint is older than the restart."""
    first, stride = restart.first_after, restart.stride
    older = [each for each in saves if each.position <= first]
    if not older:
        return []
    # A save at the first new point is the old attempt's if the log counts from 0, and else the new one's.
    is_open = older[-1].position == first > restart.last_before
    if is_open and len(older) > 1 and older[-2].position >= first - stride:
        earlier = _around(saves, older[:-1], restart, first - 1)
        return [earlier, _around(saves, older, restart, first)] if restart.may_count_from_zero else [earlier]
    found = _around(saves, older, restart, max(first, restart.last_before))
    saves_often = any(b.position - a.position <= stride for a, b in pairwise([older[-1], *found.after[:1]]))
    is_near = older[-1].position >= first - stride - 2
    return [found._replace(is_sure=is_near and not (is_open and len(older) == 1 and saves_often))]


def _around(saves: Sequence[Placed], older: Sequence[Placed], restart: Restart, beyond: int) -> Sides:
    """Exports may lie between the saves, but a save on the warning may have a name of its own."""
    start = older[-1]
    kinds = Counter(_kind(each) for each in saves)
    usual = max(kinds, key=lambda kind: (kind[0], kinds[kind]))
    # Past the end of the log, only its time tells a new save from one that an earlier run left.
    after = [
        each
        for each in saves
        if each.position > beyond and (_kind(each) == usual or kinds[usual] == 1)
        if each.position <= restart.reached + restart.stride
        or each.checkpoint.modified > start.checkpoint.modified
    ]
    return Sides([*(each for each in older[:-1] if _kind(each) == usual or kinds[usual] == 1), start], after)


def _kind(each: Placed) -> tuple[bool, str]:
    return "optimizer" in each.checkpoint.holds, _parsed(each.checkpoint).series


def spans(sides: Sides) -> tuple[Pair, Pair | None, Pair | None, Pair | None]:
    """The one across the restart, the nearest undisturbed ones before and after it, and one before those."""
    across = sides.before[-1], sides.after[0]

    def nearest(pairs: Iterable[Pair]) -> Pair | None:
        clean = (
            pair
            for pair in pairs
            if not any(pair[0].position <= at < pair[1].position for at in sides.breaks)
        )
        return next(clean, None)

    def up_to(limit: Placed) -> Pair | None:
        """A save on the warning may come a moment after another, and so short a span shows nothing."""
        saves, least = (
            sides.before[: sides.before.index(limit) + 1],
            (across[1].position - across[0].position) / 2,
        )
        pairs = [(start, end) for at, end in enumerate(saves) for start in saves[max(0, at - 3) : at]][::-1]
        return nearest(p for p in pairs if p[1].position - p[0].position >= least) or nearest(pairs)

    before = up_to(across[0])
    return across, before, nearest(pairwise(sides.after)), before and up_to(before[0])
