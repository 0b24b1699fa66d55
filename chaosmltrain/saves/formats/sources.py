"""The files of a checkpoint as sources of leaves, under names that last from one save to the next."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from chaosmltrain.saves import roles
from chaosmltrain.saves.formats.leaves import Leaves, joined
from chaosmltrain.storage.base import Entry

# The first group is a number that surely tells files of one save apart.
_NUMBER = re.compile(r"((?:rank|shard|worker|proc|layer)[-_]?\d+|\d+-of-\d+)|\d+")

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


def prefixes(paths: Iterable[str]) -> dict[str, str]:
    """What each file's or folder's name adds to the names in it: its part and its rank, but not its step."""
    return {path: _prefix(name) for path, name in lasting(paths).items()}


def prefix_of(path: str) -> str:
    return prefixes([path])[path]


def lasting(paths: Iterable[str]) -> dict[str, str]:
    """Each path without the numbers that it shares with all the paths like it, which may be the step."""
    alike = defaultdict(list)
    for path in paths:
        alike[_NUMBER.sub("/#/", path)].append(path)
    names: dict[str, str] = {}
    for group in alike.values():
        numbers = [[found[0] for found in _NUMBER.finditer(path)] for path in group]
        differs = [len(set(column)) > 1 for column in zip(*numbers, strict=False)]
        names |= {path: _keeping(path, iter(differs)) for path in group}
    return names


def _keeping(path: str, is_kept: Iterator[bool]) -> str:
    return _NUMBER.sub(lambda found: found[0] if next(is_kept, False) or found[1] else "", path)


def _prefix(name: str) -> str:
    if name.endswith(".npy"):  # Its name is all that names the array.
        return name.removesuffix(".npy")
    stem = re.sub(r"(\.[a-z]+5?)+$", "", name)
    stem = re.sub(r"[-_]\d+-of-\d+", "", stem).replace(".", "_")
    # A file called `model_optim_rng.pt` or `model.pt` may hold anything, and its keys say what.
    is_general = roles.role_of(stem, False) in (roles.WEIGHTS, roles.OTHER) or "model_optim" in stem
    return re.sub(r"model|weights|optim|rng", "", stem) if is_general and not roles.is_setting(stem) else stem
