"""What a format finds out about a checkpoint that is whole."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from chaosmltrain.saves.roles import held

STEP_KEYS = (
    *("global_step", "global_steps", "step", "iteration", "iter_num", "iter", "iterations"),
    *("num_updates", "train_step", "current_step", "steps"),
)
_PART_WORDS = {
    "scheduler": re.compile(r"(?<!noise_)sched"),
    "optimizer": re.compile(r"optim|(?<![a-z])(opt|adamw?)(?![a-z])(?!\.?(decoder|model))|exp_avg"),
    "rng": re.compile(r"(?<![a-z])p?rngs?(?![a-z])|random_state"),
}


@dataclass
class Facts:
    format: str
    step: int | None = None
    epoch: int | None = None
    holds: set[str] = field(default_factory=set)
    # When it was committed. A file that is added later, such as an evaluation, does not make it fresh.
    saved_at: float | None = None
    # False where a number in the name counts epochs, saves or versions, unless it is called a step.
    name_counts_steps: bool = True
    # How many files of optimizer state must lie beside this one.
    optimizer_shards: int | None = None

    def absorb(self, other: "Facts") -> None:
        self.holds |= other.holds
        self.step = other.step if self.step is None else self.step
        self.epoch = other.epoch if self.epoch is None else self.epoch


def part_named(name: str) -> str | None:
    """The part of the training state, other than the weights, that a key or a file name speaks of."""
    return next((part for part, words in _PART_WORDS.items() if words.search(name.lower())), None)


def parts_of_tensors(names: Iterable[str]) -> set[str]:
    return held(name for name in names if "_checkpointable" not in name.lower())


def counter(values: Mapping[Any, Any], keys: Iterable[str] = STEP_KEYS) -> int | None:
    """The first of `keys` that holds a whole number, as a number or as text."""
    for key in keys:
        value: Any = values.get(key)
        if isinstance(value, str) and re.fullmatch(r"[0-9]{1,18}", value):
            return int(value)
        if type(value) in (int, float) and 0 <= value < 2**63 and not value % 1:
            return int(value)
    return None
