"""Faults that pass by themselves, such as a partition: what is logged during one is no sign of recovery."""

from itertools import pairwise
from statistics import median

from chaosmltrain.runs.current import current_run
from chaosmltrain.runs.ledger import Fault
from chaosmltrain.runs.log_watch import LogWatch

# Silence means that nothing was trained only if it is this many times longer than usual.
_SILENT_INTERVALS = 3


class Spells(dict[int, float]):
    """By fault: the time on our clock until which all of it is in effect. Set it before the fault lands."""


def is_spell(fault: Fault) -> bool:
    return fault.number in current_run().part(Spells)


def points_at_release(fault: Fault, watch: LogWatch) -> int | None:
    """How many points the log had when the fault was known to be over. None while it is held."""
    if (released := fault.released_at) is None:
        return None
    return max((seen.points for seen in watch.sightings if seen.time <= released), default=0)


def pace_during(fault: Fault, watch: LogWatch) -> float | None:
    """Steps per second while the fault was in effect. Silence counts, and so do steps lost to a restart."""
    if fault.landed_at is None or fault.released_at is None:
        return None
    start, end = fault.landed_at, min(fault.released_at, current_run().part(Spells)[fault.number])
    before = [seen for seen in watch.sightings if seen.time <= start]
    during = [seen for seen in watch.sightings if start < seen.time <= end]
    # The first points to arrive may have been trained before the fault, so counting begins after them.
    gaps = [later.time - earlier.time for earlier, later in pairwise(during)]
    if gaps:
        seconds = max(sum(gaps), end - start - 2 * median(gaps))
        return max(0, during[-1].step - during[0].step) / seconds
    usual = [later.time - earlier.time for earlier, later in pairwise(before[-50:])]
    if not usual or end - start < _SILENT_INTERVALS * median(usual):
        return None
    return max(0, during[0].step - before[-1].step) / (end - start) if during else 0.0
