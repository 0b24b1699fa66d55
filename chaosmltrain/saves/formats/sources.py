"""The files of a checkpoint as sources of leaves, under names that last from one save to the next."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from chaosmltrain.saves import roles
from chaosmltrain.saves.formats.leaves import Leaves, joined
from chaosmltrain.storage.base import Entry

# A number that tells files of one save apart. Any other in a file's name may be the step.
_NUMBER = re.compile(r"((?:rank|shard|worker|proc|layer)[-_]?\d+|\d+-of-\d+|_\d(?![\d_]))|\d+")

# By their paths within the checkpoint.
Files = Mapping[str, Entry]


@dataclass(frozen=True)
class Source:
    """What is listed in one go: a file, or several that belong together."""

    # Leads the names of its leaves.
    prefix: str
    files: tuple[Entry, ...]
    leaves: Callable[[], Leaves]

    def named_leaves(self) -> Leaves:
        return ((joined(self.prefix, name), leaf) for name, leaf in self.leaves())


def prefix_of(path: str) -> str:
    """What a file's or a folder's name adds to the names in it: its part and its rank, but not its step."""
    stem = re.sub(r"(\.[a-z]+5?)+$", "", lasting(path))
    stem = re.sub(r"[-_]\d+-of-\d+", "", stem).replace(".", "_")
    # A file called `model_optim_rng.pt` or `model.pt` may hold anything, and its keys say what.
    is_general = roles.role_of(stem, False) in (roles.WEIGHTS, roles.OTHER) or "model_optim" in stem
    return re.sub(r"model|weights|optim|rng", "", stem) if is_general and not roles.is_setting(stem) else stem


def lasting(path: str) -> str:
    return _NUMBER.sub(r"\1", path)
