"""A checkpoint's fingerprint, as plain data. It stays in memory: only statistics of it are ever written."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from chaosmltrain.saves.roles import Role, role_of


@dataclass(frozen=True, eq=False)
class Sample:
    shape: tuple[int, ...]
    dtype: str
    # Tensors of one size give the elements at the same places.
    values: NDArray[np.floating]
    is_whole: bool = True


@dataclass(frozen=True, eq=False)
class Fingerprint:
    # Also the tensors of one element.
    numbers: Mapping[str, float] = field(default_factory=dict)
    words: Mapping[str, str] = field(default_factory=dict)
    samples: Mapping[str, Sample] = field(default_factory=dict)
    # The name of every tensor that was listed, whether it was read or not.
    tensors: frozenset[str] = frozenset()
    trees: tuple[str, ...] = ()
    # The share of its files of state whose entries were listed.
    listed_share: float = 1.0
    # Why something was not read, as a clause.
    problem: str | None = None

    def numbers_of(self, role: Role) -> dict[str, float]:
        return {name: value for name, value in self.numbers.items() if role_of(name, False) == role}

    def samples_of(self, role: Role) -> dict[str, Sample]:
        return {name: sample for name, sample in self.samples.items() if role_of(name) == role}
