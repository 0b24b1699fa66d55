"""Take a checkpoint's fingerprint, within the budget."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from chaosmltrain.activity.messages import Missing
from chaosmltrain.saves.formats.leaves import MAX_LEAVES, Leaf, Tensor, Trees, Unreadable
from chaosmltrain.saves.formats.sources import Source
from chaosmltrain.saves.model import Checkpoint
from chaosmltrain.saves.reading import MALFORMED, Incomplete, OverLimit, Reader
from chaosmltrain.saves.roles import WEIGHTS, role_of
from chaosmltrain.saves.values import slices
from chaosmltrain.saves.values.budget import Budgeted, Spent
from chaosmltrain.saves.values.listing import sources
from chaosmltrain.saves.values.model import Fingerprint, Sample
from chaosmltrain.storage.base import Store

_SHARE_FOR_HEADERS = 0.45
_MAX_WORD = 80
_SPENT = "the budget for reading it is spent"


def take(checkpoint: Checkpoint, store: Store, memory: dict[Any, Any] | None = None) -> Fingerprint:
    """Raises `Missing` if the trainer replaces or removes it meanwhile. Damage only leaves things unread.

    `memory` is that of the survey that found it, whose requests come out of the same budget.
    """
    if any(entry.cold for entry in checkpoint.files):
        return Fingerprint(listed_share=0, problem="it is in a storage class that charges for reading")
    is_remote = "://" in checkpoint.path
    budget = Budgeted(store, is_remote)
    reader = Reader(budget, memory=memory)
    budget.deduct(*reader.headers.cost(set(checkpoint.files)))
    reader.notices_changes = False
    found = _Taking(reader, budget, is_remote).fingerprint(checkpoint)
    _require_unchanged(checkpoint, store)
    return found


@dataclass
class _Taking:
    reader: Reader
    budget: Budgeted
    is_remote: bool
    leaves: dict[str, Leaf] = field(default_factory=dict)
    samples: dict[str, Sample] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def fingerprint(self, checkpoint: Checkpoint) -> Fingerprint:
        inside = checkpoint.path + "/"
        named = {
            e.path.removeprefix(inside) if e.path.startswith(inside) else e.name: e for e in checkpoint.files
        }
        found = sources(self.reader, named)
        listed = 0
        for source in found:
            listed += self._try(partial(self._list, source), source.files[0].name)
            # A single source may need it all. Of many, some are left out, so that tensors can still be read.
            self.budget.share = _SHARE_FOR_HEADERS
        self.budget.share = 1
        tensors = {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, Tensor)}

        def read(name: str) -> None:
            self._try(lambda: self._read(name, tensors[name]), f"the tensor {name[:_MAX_WORD]!r}")

        self.reader.each(read, slices.in_order(tensors), self.is_remote)
        leaves, samples = self.leaves.items(), sorted(self.samples.items())
        numbers = {name: leaf for name, leaf in leaves if isinstance(leaf, float)}
        return Fingerprint(
            numbers | {name: float(each.values[0]) for name, each in samples if each.values.size == 1},
            {name: leaf[:_MAX_WORD] for name, leaf in leaves if isinstance(leaf, str)},
            {name: each for name, each in samples if each.values.size > 1},
            frozenset(name for name, tensor in tensors.items() if _is_state(name, tensor)),
            tuple(digest for _, leaf in leaves if isinstance(leaf, Trees) for digest in leaf.digests),
            listed / len(found) if found else 0,
            next(iter(self.problems), None if self.leaves else "no file in it is of a format that is read"),
        )

    def _list(self, source: Source) -> None:
        if len(self.leaves) > MAX_LEAVES:
            raise Spent
        self.leaves.update(source.named_leaves())

    def _read(self, name: str, tensor: Tensor) -> None:
        self.samples[name] = slices.sample(tensor, self.is_remote)

    def _try(self, read: Callable[[], None], what: str) -> bool:
        try:
            read()
        except Spent:
            self.problems.append(_SPENT)
        except (Incomplete, Unreadable) as problem:
            self.problems.append(str(problem))
        except OverLimit:
            self.problems.append(f"{what} is beyond the limits of what is read")
        except MALFORMED:
            self.problems.append(f"{what} is damaged")
        else:
            return True
        return False


def _is_state(name: str, tensor: Tensor) -> bool:
    """Whole numbers among the weights are masks and indices, which no training changes."""
    is_whole = "int" in tensor.dtype or tensor.dtype == "bool"
    return tensor.size > 1 and not (is_whole and role_of(name) == WEIGHTS)


def _require_unchanged(checkpoint: Checkpoint, store: Store) -> None:
    """Slices of two saves under one name would pass for a fault."""
    first = checkpoint.files[0].path
    if len(checkpoint.files) == 1:
        now = [entry] if (entry := store.stat(first)) else []
    elif first.startswith(checkpoint.path + "/"):
        now = store.walk(checkpoint.path)
    else:
        now = store.children(first.rpartition("/")[0])
    versions = {entry.path: entry.version for entry in now}
    if any(versions.get(entry.path) != entry.version for entry in checkpoint.files):
        raise Missing(f"{checkpoint.path} changed while it was read.")
