"""What the user says about the real job, and about Spot."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from chaosmltrain.activity.arguments import Count, Seconds, checked, parse_share
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import listed

DAY = 86400
_PERIODS = {"h": 3600, "hour": 3600, "d": DAY, "day": DAY, "week": 7 * DAY, "month": 30 * DAY}
_RATE = re.compile(rf"(\d+\.?\d*|\.\d+)\s*(%?)\s*/\s*({'|'.join(_PERIODS)})")
_REQUIRED = ("nodes", "preemption_rate", "discount")
_MOST_NODES = 1_000_000
_LONGEST = 365 * DAY


@dataclass(frozen=True)
class Terms:
    nodes: int
    # For each second that one node runs.
    preemption_rate: float
    discount: float
    node_wait: float | None
    restart_time: float | None
    save_time: float | None
    checkpoint_interval: float | None


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def parse_terms(given: Mapping[str, Any]) -> Terms | None:
    """None if no forecast was asked for."""
    given = {name: value for name, value in given.items() if value is not None and value != ""}
    if not given:
        return None
    if absent := [flag(name) for name in _REQUIRED if name not in given]:
        raise Problem(f"A forecast also needs {listed(absent)}.")
    nodes = checked("--nodes", Count, given["nodes"])
    if nodes > _MOST_NODES:
        raise Problem(f"`--nodes` must be at most {_MOST_NODES:,}.")
    return Terms(
        nodes,
        _rate(given["preemption_rate"]),
        parse_share("--discount", given["discount"], below=1),
        _duration(given, "node_wait", least=0),
        _duration(given, "restart_time", least=0),
        _duration(given, "save_time", least=0.001),
        _duration(given, "checkpoint_interval", least=0.001),
    )


def _rate(written: Any) -> float:
    """The period is never implied: an hour taken for a day would be wrong 24 times over."""
    if found := _RATE.fullmatch(str(written).strip().lower()):
        rate = float(found[1]) / (100 if found[2] else 1) / _PERIODS[found[3]]
        if 1e-12 < rate <= 1:
            return rate
    raise Problem(
        "`--preemption-rate` must be how often one node is preempted, above 0 and with its period, "
        f"such as 10%/day or 0.05/hour, not {str(written)[:80]!r}."
    )


def _duration(given: Mapping[str, Any], name: str, least: float) -> float | None:
    seconds: float | None = checked(flag(name), Seconds | None, given.get(name))
    if seconds is not None and not least <= seconds <= _LONGEST:
        raise Problem(f"`{flag(name)}` must be from {least:g} s to a year, not {given[name]!r}.")
    return seconds
