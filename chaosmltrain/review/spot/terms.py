"""What goes into a forecast: the user's terms for the job and for Spot, and the drill's times. Pure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from chaosmltrain.activity.arguments import Count, Seconds, checked, parse_share
from chaosmltrain.activity.messages import Problem, listed, time_span
from chaosmltrain.activity.secrets import quoted
from chaosmltrain.review.report import Input, Report

DAY = 86400
_PERIODS = {"h": 3600, "hour": 3600, "d": DAY, "day": DAY, "week": 7 * DAY, "month": 30 * DAY}
_RATE = re.compile(rf"(\d+\.?\d*|\.\d+)\s*(%?)\s*/\s*({'|'.join(_PERIODS)})")
_REQUIRED = ("nodes", "preemption_rate", "discount")
_MOST_NODES = 1_000_000
_LONGEST = 365 * DAY
# These take a real Spot VM away, so the cloud chooses when the next one comes.
_REAL_PREEMPTIONS = {"preempt_nodes", "preempt_workers", "preempt_instances"}
# A job may restart while one of these lasts, and be all but ready when it ends.
_UNLIKE_PREEMPTIONS = {"partition_workers", "stress_nodes", "pause_training"}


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
        f"such as 10%/day or 0.05/hour, not {quoted(str(written), 80)!r}."
    )


def _duration(given: Mapping[str, Any], name: str, least: float) -> float | None:
    seconds: float | None = checked(flag(name), Seconds | None, given.get(name))
    if seconds is not None and not least <= seconds <= _LONGEST:
        raise Problem(f"`{flag(name)}` must be from {least:g} s to a year, not {given[name]!r}.")
    return seconds


def gather(report: Report, terms: Terms, whole_drill: bool = False) -> dict[str, Input]:
    """By the name of the argument that would give it. One that is not known has no value.

    A `whole_drill` ran the job as it is, so its checkpoint interval counts too, and it asks for nothing more.
    """
    inputs = [
        _given("nodes", "nodes", terms.nodes),
        _given("preemption_rate", "preemptions_per_node_day", terms.preemption_rate * DAY),
        _given("discount", "discount", terms.discount),
        _save_time(report, terms),
        _restart_time(report, terms.restart_time),
        _node_wait(report, terms),
    ]
    if whole_drill and inputs[-1].value is None:
        inputs[-1] = replace(
            inputs[-1], value=0, detail=f"assumed, since {inputs[-1].detail}: give `--node-wait`"
        )
    if whole_drill and (interval := report.timings.seconds_between_saves):
        inputs.append(
            Input("checkpoint_interval", "interval_seconds", interval, "drill", "measured before the fault")
        )
    if terms.checkpoint_interval:
        inputs.append(_given("checkpoint_interval", "interval_seconds", terms.checkpoint_interval))
    return {each.argument: each for each in inputs}


def _given(argument: str, key: str, value: float) -> Input:
    return Input(argument, key, value, "given", f"given with `{flag(argument)}`")


def _save_time(report: Report, terms: Terms) -> Input:
    names = "save_time", "save_seconds"
    if terms.save_time is not None:
        return _given(*names, terms.save_time)
    if report.timings.save_seconds is None:
        return Input(*names, None, "drill", "the drill did not time a save")
    detail = "measured in the storage, from a checkpoint's first byte to its commit"
    return Input(*names, report.timings.save_seconds, "drill", detail)


def restart_seconds(report: Report) -> float | None:
    return _restart_time(report, None).value


def _restart_time(report: Report, given: float | None) -> Input:
    names = "restart_time", "restart_seconds"
    if given is not None:
        return _given(*names, given)
    first_step = report.figure("seconds_to_first_step")
    if first_step is None or first_step < 0:
        return Input(*names, None, "drill", "the drill did not time a restart")
    if unlike := sorted({fault.action for fault in report.faults} & _UNLIKE_PREEMPTIONS):
        return Input(*names, None, "drill", f"a restart after `{unlike[0]}` is not one after a preemption")
    detail = "measured from the fault to the first step"
    if held := _hold_waited_for(report):
        detail += f", less the {time_span(held)} for which the drill held the capacity"
    return Input(*names, first_step - held, "drill", detail)


def _node_wait(report: Report, terms: Terms) -> Input:
    names = "node_wait", "node_wait_seconds"
    if terms.node_wait is not None:
        return _given(*names, terms.node_wait)
    was_real = report.faults and all(fault.action in _REAL_PREEMPTIONS for fault in report.faults)
    was_timed = terms.restart_time is None and report.figure("seconds_to_first_step") is not None
    if was_real and was_timed and not _hold_waited_for(report):
        return Input(*names, 0, "drill", "part of the restart time, since the preemption was real")
    return Input(*names, None, "drill", "the drill does not show how long a new node takes to come")


def _hold_waited_for(report: Report) -> float:
    """The hold is the experiment's choice. A job that was back before it ended did not wait for it."""
    held = report.timings.seconds_held or 0
    return held if 0 < held < (report.figure("seconds_to_first_step") or 0) else 0
