"""Which part of a training's state a number or a tensor belongs to, going by its name."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, repeat
from typing import Final, Literal

WEIGHTS: Final = "weights"
OPTIMIZER: Final = "optimizer"
SCHEDULER: Final = "scheduler"
SCALER: Final = "scaler"
LOADER: Final = "loader"
AVERAGE: Final = "average"
RNG: Final = "rng"
# Arguments, metrics and bookkeeping, which name parts without holding them.
OTHER: Final = "other"
Role = Literal["weights", "optimizer", "scheduler", "scaler", "loader", "average", "rng", "other"]


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?<![a-z])({pattern})(?![a-z])")


_AVERAGE = _words("ema|swa|averaged|shadow|polyak|emamodel|emacallback|weightaveraging|emaweightaveraging")
_SETTINGS = _words("args|config|cfg|hparams|hyper_?param\\w*|param_shapes|log_history|loops|metrics?")
# The outermost key that matches decides, so that a layer may be called anything.
_BY_KEY: tuple[tuple[Role, re.Pattern[str]], ...] = (
    (OTHER, _SETTINGS),
    (SCHEDULER, re.compile(r"(?<!noise_)sched(?!ule_?free)")),
    (SCALER, _words("(grad|loss|amp)?_?scaler|loss_scale|mixedprecision(plugin)?")),
    (OPTIMIZER, re.compile(r"optim|(?<![a-z])(opt|adamw?|sgd|param_groups)(?![a-z])")),
    (RNG, re.compile(r"(?<![a-z])p?rngs?(?![a-z])|random_state")),
    (AVERAGE, _AVERAGE),
    (LOADER, _words("(data_?)?loaders?|samplers?|dataset|data|(data_?)?iterator|datamodule")),
    (WEIGHTS, _words("models?|module|state_dict|params|weights?|net|network|layers|generator")),
)
# These say what they are, whatever holds them.
_BY_LAST_KEY: tuple[tuple[Role, re.Pattern[str]], ...] = (
    (OPTIMIZER, re.compile(r"(max_)?exp_avg\w*|exp_inf|momentum_buffer|square_avg|acc_delta")),
    (SCHEDULER, re.compile(r"last_epoch|_step_count|last_batch_iteration")),
    (SCALER, re.compile(r"_growth_tracker|(growth|backoff)_factor|growth_interval")),
)
_POSITION = re.compile(
    r"(samples|examples|batches|tokens)_(seen|consumed|served|yielded)|(seen|consumed)_\w*(samples|batches|tokens)"
    r"|(batch|batches|step|steps)_in_epoch|batch_(idx|index)|(data_)?(cursor|position|offset)|data_\w+|epochs?"
)
_COUNTER = re.compile(
    r"_?(\w+_)?(steps?|count|counter|updates|iter|iters|iterations?|epochs?|t|batches_tracked|averaged|n_steps)"
)
_PER_PARAMETER = re.compile(r"(^|/)state/\d+/\w+$")
_LIMIT = re.compile(r"warm_?up|total|max|decay|training|accum|interval|every|_per_")


def keys_of(name: str) -> list[str]:
    return name.lower().replace(".", "/").split("/")


@lru_cache(maxsize=1 << 16)
def role_of(name: str, is_tensor: bool = True) -> Role:
    """`is_tensor` is false for a single number."""
    keys = keys_of(name)
    outer = next(((at, role) for at, key in enumerate(keys) if (role := _role_of_key(key))), None)
    at, role = outer or (0, None)
    if role == OPTIMIZER and keys[at] == "opt" and keys[at + 1 : at + 2] in (["decoder"], ["model"]):
        return WEIGHTS  # The language model of that name.
    if role in (None, WEIGHTS):
        if own := next((role for role, last in _BY_LAST_KEY if last.fullmatch(keys[-1])), None):
            return own
        if {"optimizer", "optimizer_slot", "param_groups"} & {*keys} or _PER_PARAMETER.search(name):
            return OPTIMIZER
    if role == WEIGHTS:
        return AVERAGE if any(map(_AVERAGE.search, keys[at + 1 : -1][:1])) else WEIGHTS
    if role in (LOADER, SCHEDULER, SCALER) and is_tensor and keys[-1] in ("weight", "bias", "kernel"):
        return WEIGHTS
    if role or is_tensor:
        return role or (OTHER if is_counter(name) else WEIGHTS)
    if _POSITION.fullmatch(keys[-1]):
        return LOADER
    return WEIGHTS if keys[-1] == "num_batches_tracked" else OTHER


@lru_cache(maxsize=1 << 14)
def _role_of_key(key: str) -> Role | None:
    return next((role for role, words in _BY_KEY if words.search(key)), None)


def is_setting(name: str) -> bool:
    return bool(_SETTINGS.search(name.lower()))


def is_counter(name: str) -> bool:
    """Is it called like a number that counts up?"""
    last = keys_of(name)[-1]
    return bool(_COUNTER.fullmatch(last)) and not _LIMIT.search(last)


def is_buffer(name: str) -> bool:
    """What changes without the optimizer: statistics, a spectral norm's vectors, a periodic copy."""
    return bool(
        re.search(
            r"running_|moving_|batch_stats|non_trainable|weight_u$|\._[uv]$|(^|[/._])target([/.]|_(net|q|crit|act|model))",
            name,
        )
    )


def held(tensors: Iterable[str], numbers: Iterable[str] = ()) -> set[str]:
    """The parts that a probe's `holds` lists. The settings of an optimizer or a scheduler are no state."""
    found: set[str] = set()
    for name, is_tensor in chain(zip(tensors, repeat(True)), zip(numbers, repeat(False))):
        role = role_of(name, is_tensor)
        if role in (WEIGHTS, AVERAGE):
            found |= {WEIGHTS} if is_tensor else set()
        elif role == RNG or (role in (OPTIMIZER, SCHEDULER) and is_counter(name)):
            found.add(role)
        elif role == OPTIMIZER and (is_tensor or "param_groups" in name):
            found.add(OPTIMIZER)
    return found
