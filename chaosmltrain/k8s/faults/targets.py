"""The arguments that the faults on Kubernetes share: what to strike, and how far to go."""

import random
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from chaosmltrain.activity.arguments import Count, Percent, Whole, share_of
from chaosmltrain.activity.errors import Problem
from chaosmltrain.k8s.client.names import LabelValue, Namespace, Selector, WorkloadName
from chaosmltrain.k8s.client.objects import Object, name_of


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
