"""The arguments that the faults on Kubernetes share: what to strike, and how far to go."""

import functools
import inspect
import random
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from chaosmltrain.activity.arguments import Count, Percent, Whole, share_of
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import Result
from chaosmltrain.faults.injection import Injection, fault_action
from chaosmltrain.k8s.client.names import LabelValue, Namespace, Selector, WorkloadName
from chaosmltrain.k8s.client.objects import Object, name_of
from chaosmltrain.runs.activities import Activity


@dataclass(frozen=True)
class Target:
    """`count` and `percent` are of nodes for `plan_nodes`, and of pods for `plan_pods`."""

    workload: WorkloadName | None = None
    ns: Namespace = "default"
    _: KW_ONLY
    label_selector: Selector | None = None
    node_selector: Selector | None = None
    role: LabelValue | None = None
    rank: Whole | None = None
    count: Count | None = None
    percent: Percent | None = None
    seed: Whole | None = None

    @property
    def names_training(self) -> bool:
        return bool(self.workload or self.label_selector)

    def share_of(self, available: int) -> int:
        if self.count is not None and self.percent is not None:
            raise Problem("Give either `count` or `percent`, not both.")
        return self.count or share_of(available, self.percent or 0)

    def shuffled(self, items: Sequence[Object]) -> list[Object]:
        return random.Random(self.seed).sample(sorted(items, key=name_of), len(items))


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_nodes: Count = 3
    allow_on_demand: bool = False
    allow_shared_nodes: bool = False
    allow_no_restart: bool = False
    allow_ownerless: bool = False


def targeted_fault(without: Sequence[str] = ()) -> Callable[[Activity], Activity]:
    """A `fault_action` that also takes a `Target` and `Limits`, whose fields its callers give instead.

    They cannot give those in `without`. By position, `workload` and `ns` come just before `timeout`.
    """
    target, limits = (
        {name: each for name, each in inspect.signature(kind).parameters.items() if name not in without}
        for kind in (Target, Limits)
    )

    def decorate(function: Activity) -> Activity:
        @functools.wraps(function)
        def gather(injection: Injection, **given: Any) -> Result:
            aim, bounds = ({key: given.pop(key) for key in given.keys() & keys} for keys in (target, limits))
            return function(injection, Target(**aim), Limits(**bounds), **given)

        first, _, _, *own = inspect.signature(function).parameters.values()
        at = [each.name for each in own].index("timeout")
        public = [first, *own[:at], *target.values(), *own[at:], *limits.values()]
        vars(gather)["__signature__"] = inspect.Signature(sorted(public, key=lambda each: each.kind))
        return fault_action(gather)

    return decorate
