"""The arguments that stopping, preempting and resetting share, declared once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

from chaosmltrain.activity.arguments import Count, Locations, Names, Percent, Regex, Seconds, Whole
from chaosmltrain.activity.results import Result
from chaosmltrain.compute.selection import Labels
from chaosmltrain.faults.injection import Injection, fault_action
from chaosmltrain.runs.activities import Activity


@dataclass(frozen=True)
class Order:
    """What the user asked for. `stop_instances` and `preempt_instances` describe the fields."""

    instances: Names | None = None
    _: KW_ONLY
    labels: Labels | None = None
    group: str | None = None
    project_id: str | None = None
    zone: str | None = None
    region: str | None = None
    count: Count | None = None
    percent: Percent | None = None
    max_nodes: Count = 3
    seed: Whole | None = None
    duration: Seconds | None = None
    discard_local_ssd: bool = False
    allow_deletion: bool = False
    allow_runner: bool = False
    output: Locations | None = None
    output_pattern: Regex | None = None
    output_timeout: Seconds = 120
    timeout: Seconds = 300
    restore_timeout: Seconds = 600


def order_action(without: tuple[str, ...] = ()) -> Callable[[Callable[[Injection, Order], Result]], Activity]:
    """A fault action whose callers give the fields of its `Order`, apart from those in `without`."""

    def decorate(function: Callable[[Injection, Order], Result]) -> Activity:
        act = functools.wraps(function)(lambda injection, **given: function(injection, Order(**given)))
        taken = [each for each in inspect.signature(Order).parameters.values() if each.name not in without]
        first = inspect.signature(function).parameters["injection"]
        vars(act)["__signature__"] = inspect.Signature([first, *taken])
        return fault_action(act)

    return decorate
