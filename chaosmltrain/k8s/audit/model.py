"""What the checks are given, and what they say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Literal

from chaosmltrain.k8s.audit.fields import Document, Edit, Field
from chaosmltrain.k8s.client.objects import Object
from chaosmltrain.k8s.workloads.kinds.model import Kind

SHELL = "shell_swallows_sigterm"
NO_BUDGET = "no_restart_budget"
BUDGET_USED_UP = "preemptions_use_up_restarts"
NO_RULE = "no_disruption_rule"
OVER_SPOT = "grace_longer_than_spot"
UNDER_SAVE = "grace_shorter_than_save"
LOCAL_STORAGE = "checkpoints_die_with_node"
BLOCKED_DRAIN = "budget_blocks_drain"
CHECKS = (SHELL, NO_BUDGET, BUDGET_USED_UP, NO_RULE, OVER_SPOT, UNDER_SAVE, LOCAL_STORAGE, BLOCKED_DRAIN)

DEFAULT_PREEMPTIONS = 10

Severity = Literal["error", "warning"]
ERROR: Final = "error"
WARNING: Final = "warning"


@dataclass(frozen=True)
class Finding:
    """Scripts and variables may hold secrets, so it quotes no more of them than a program or a path."""

    check: str
    severity: Severity
    where: Field
    reason: str
    advice: str
    edits: Sequence[Edit] = ()


@dataclass(frozen=True)
class Unchecked:
    check: str
    reason: str
    # It lacks only a figure that the user did not offer, so it leaves the status alone.
    optional: bool = False


Remark = Finding | Unchecked


@dataclass(frozen=True)
class Assumptions:
    """What no manifest says."""

    save_seconds: float | None = None
    # Where the audit itself was told to read checkpoints.
    checkpoint: str | None = None
    checkpoint_dir: str | None = None
    spot_grace_seconds: float | None = None
    preemptions: int = DEFAULT_PREEMPTIONS


@dataclass(frozen=True)
class Role:
    """The pods that one template makes."""

    name: str
    replicas: int
    labels: dict[str, str]
    pod: Field
    # The one that most likely runs the trainer.
    container: Field
    volumes: Field
    # These three are the container's own, unless the kind has another place for them.
    command: Field
    args: Field
    env: Sequence[Object]

    @property
    def words(self) -> list[Field]:
        return [*self.command.each(), *self.args.each()]


@dataclass(frozen=True)
class Subject:
    """A workload. `layout` is the object that lays out its pods, or None if that cannot be seen."""

    kind: Kind
    document: Document
    layout: Field | None
    roles: Sequence[Role]
    pods: Sequence[Object] = ()


@dataclass(frozen=True)
class Inventory:
    """All that was read: the workloads, and the claims, budgets and so on around them."""

    documents: Sequence[Document]
    # Kinds that the cluster would not show.
    forbidden: frozenset[str] = frozenset()

    def beside(self, neighbour: Document, kind: str) -> list[Document]:
        return [each for each in self.documents if each.kind == kind and each.shares_namespace(neighbour)]

    def named(self, neighbour: Document, kind: str, name: str | None) -> Document | None:
        return next((each for each in self.beside(neighbour, kind) if each.name == name), None)
