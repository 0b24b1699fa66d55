"""Give the variables of a Keras optimizer the names that other frameworks use."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from chaosmltrain.saves.formats.leaves import ITEM_BYTES, Leaves, Tensor, flattened, joined

# Blocks, in the order of the file. Each has its kinds of slot in turn for every trainable variable.
_Layout = list[tuple[str, ...]]
_ADAM = ("m", "v")
_LIKE_ADAM, _OTHERS = ("Adam", "AdamW", "Adamax", "Nadam", "Lamb"), ("SGD", "RMSprop", "Lion")
# For a file without a configuration. A moving average and summed gradients look alike, and stay a "slot".
_GUESSES: tuple[_Layout, ...] = (
    [_ADAM],
    [_ADAM, ("v_max",)],
    [("slot",), _ADAM],
    [("slot",), ("slot2",), _ADAM],
    [("v",)],
    [("v",), ("m",)],
    [("slot",), ("v",)],
    [("v",), ("m",), ("slot",)],
    [("m",)],
)
_RATES = ("beta_1", "beta_2", "rho", "momentum")
_SIGNS_READ = 64
_SCALER = {"step_counter": "scaler/_growth_tracker", "dynamic_scale": "scaler/scale"}
_SLOT_BY_SUFFIX = {"momentum": "m", "velocity": "v", "rms": "v"}


def named(path: str, tensors: Mapping[str, Tensor]) -> Leaves:
    """In the legacy format, where a slot is called after its variable and its kind."""
    for raw, tensor in tensors.items():
        name = raw.removesuffix(":0")
        variable, kind = re.split(r"_(?=[^_]*$)", name) if "_" in name else ("", name)
        if "dynamic_scale" in tensors:
            yield from [(_SCALER[name], tensor)] if name in _SCALER else ()
        elif kind == "average":
            yield joined("ema", variable), tensor
        elif kind in _SLOT_BY_SUFFIX:
            yield joined(path, variable, _SLOT_BY_SUFFIX[kind]), tensor
        else:
            yield joined(path, name), tensor


def numbered(path: str, variables: Sequence[Tensor], described: Any) -> Leaves:
    """`described` is the model's optimizer as config.json has it, if it does."""
    config = described["config"] if isinstance(described, dict) else {}
    if [each.dtype[:3] for each in variables[:4] if not each.shape] == ["int", "flo", "int", "flo"]:
        # It scales the loss. The rest repeats the variables of the one that it wraps.
        yield from zip(_SCALER.values(), variables[2:], strict=False)
        yield from flattened({"scaler": {"growth_interval": config.get("dynamic_growth_steps")}})
        return
    if "inner_optimizer" in config:
        yield from numbered(path, variables, config["inner_optimizer"])
        return
    counter, *slots = variables
    yield joined(path, "iterations"), counter
    # A schedule takes the place of this variable.
    if slots and not slots[0].shape and not isinstance(config.get("learning_rate"), dict):
        yield joined(path, "learning_rate"), slots.pop(0)
    yield from flattened({path: {rate: config.get(rate) for rate in _RATES}})
    if config.get("use_ema"):
        yield from flattened({"ema": {"decay": config.get("ema_momentum")}})
    if config:
        kinds = _by_kind(slots, _layout(described["class_name"], config))
    else:
        guesses = filter(None, (_by_kind(slots, layout) for layout in _GUESSES))
        kinds = next((guess for guess in guesses if all(map(_has_signs_of, guess, guess.values()))), {})
    for kind, tensors in (kinds or {"slot": slots}).items():
        for number, tensor in enumerate(tensors):
            yield f"ema/{number}" if kind == "ema" else joined(path, str(number), kind), tensor


def _layout(name: str, config: Mapping[str, Any]) -> _Layout:
    blocks = (
        (("ema",), config.get("use_ema")),
        (("gradient_sum",), config.get("gradient_accumulation_steps")),
        (_ADAM, name in _LIKE_ADAM),
        (("v_max",), config.get("amsgrad")),
        (("v",), name == "RMSprop"),
        (("m",), name == "Lion" or (name in ("SGD", "RMSprop") and config.get("momentum"))),
        (("mean_gradient",), config.get("centered")),
    )
    return [block for block, is_there in blocks if is_there] if name in (*_LIKE_ADAM, *_OTHERS) else []


def _by_kind(slots: list[Tensor], layout: _Layout) -> dict[str, list[Tensor]]:
    """Empty unless every kind has the same shapes. A single number may be left over, as Nadam's is."""
    count = len(slots) // sum(map(len, layout)) if layout else 0
    kinds: dict[str, list[Tensor]] = {}
    for block in layout:
        end = count * len(block)
        kinds |= {kind: slots[turn : end : len(block)] for turn, kind in enumerate(block)}
        slots = slots[end:]
    shapes = {tuple(tensor.shape for tensor in tensors) for tensors in kinds.values()}
    return kinds if count and len(shapes) == 1 and [each.shape for each in slots] in ([], [()]) else {}


def _has_signs_of(kind: str, tensors: list[Tensor]) -> bool:
    """Second moments are never negative. First moments are here and there, once there are any."""
    if kind.startswith("slot"):
        return True
    top_bytes = b""
    for tensor in (tensors[(len(tensors) - 1) * third // 3] for third in range(4)):
        if width := ITEM_BYTES.get(tensor.dtype):
            top_bytes += tensor.read(0, min(tensor.size, _SIGNS_READ))[width - 1 :: width]
    is_signed = any(byte > 0x80 for byte in top_bytes)
    return (is_signed or not any(top_bytes)) if kind == "m" else not is_signed
