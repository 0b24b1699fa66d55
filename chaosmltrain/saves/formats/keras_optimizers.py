"""Give the variables of a Keras optimizer the names that other frameworks use."""

import re
from collections.abc import Mapping
from typing import Any

from chaosmltrain.saves.formats.leaves import ITEM_BYTES, Leaves, Tensor, flattened, joined

# Blocks, in the order of the file. Each has its kinds of slot in turn for every trainable variable.
_Layout = list[tuple[str, ...]]
_Numbered = dict[int, Tensor]
_ADAM = ("m", "v")
_LIKE_ADAM, _OTHERS = ("Adam", "AdamW", "Adamax", "Nadam", "Lamb"), ("SGD", "RMSprop", "Lion")
# For a file without a configuration. A moving average and summed gradients look alike, and stay a "slot".
_GUESSES: tuple[_Layout, ...] = (
    [_ADAM],
    [_ADAM, ("max_exp_avg_sq",)],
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


def numbered(path: str, variables: _Numbered, count: int, described: Any) -> Leaves:
    """`variables` may be only some of `count`. `described` is the optimizer in config.json, if any."""
    config = described["config"] if isinstance(described, dict) else {}
    single = {number: each.dtype[:3] for number, each in variables.items() if not each.shape}
    if "inner_optimizer" in config and "inner_optimizer" in path:
        yield from numbered(path, variables, count, config["inner_optimizer"])
        return
    if "inner_optimizer" in config or (single.get(2), single.get(3)) == ("int", "flo"):
        # It scales the loss. The rest repeats the variables of the one that it wraps.
        yield from ((name, variables[n]) for n, name in enumerate(_SCALER.values(), 2) if n in variables)
        rule = {
            "growth_interval": config.get("dynamic_growth_steps"),
            "growth_factor": 2,
            "backoff_factor": 0.5,
        }
        yield from flattened({"scaler": rule})
        return
    # A schedule takes the place of the rate.
    has_rate = 1 in single and not isinstance(config.get("learning_rate"), dict)
    own = ("iterations", "learning_rate")[: 1 + has_rate]
    yield from ((joined(path, name), variables[number]) for number, name in enumerate(own))
    yield from flattened({path: {rate: config.get(rate) for rate in _RATES}})
    slots = {number - len(own): variables[number] for number in sorted(variables) if number >= len(own)}
    layouts = [_layout(described["class_name"], config)] if config else _GUESSES
    fitting = filter(None, (_by_kind(slots, count - len(own), layout) for layout in layouts))
    kinds = next((fit for fit in fitting if config or all(map(_has_signs_of, fit, fit.values()))), None)
    for kind, tensors in (kinds or {"slot": slots}).items():
        for number, tensor in tensors.items():
            yield f"ema/{number}" if kind == "ema" else joined(path, str(number), kind), tensor


def _layout(name: str, config: Mapping[str, Any]) -> _Layout:
    blocks = (
        (("ema",), config.get("use_ema")),
        (("gradient_sum",), config.get("gradient_accumulation_steps")),
        (_ADAM, name in _LIKE_ADAM),
        (("max_exp_avg_sq",), config.get("amsgrad")),
        (("v",), name == "RMSprop"),
        (("m",), name == "Lion" or (name in ("SGD", "RMSprop") and config.get("momentum"))),
        (("mean_gradient",), config.get("centered")),
    )
    return [block for block, is_there in blocks if is_there] if name in (*_LIKE_ADAM, *_OTHERS) else []


def _by_kind(slots: _Numbered, count: int, layout: _Layout) -> dict[str, _Numbered]:
    """Empty unless a variable's slots are of one shape. A single number may be left over, as Nadam's is."""
    trained, left = divmod(count, sum(map(len, layout))) if layout else (0, 0)
    kinds: dict[str, _Numbered] = {}
    shapes: dict[int, tuple[int, ...]] = {}
    start = 0
    for block in layout:
        for place in filter(range(start, start + trained * len(block)).__contains__, slots):
            number, turn = divmod(place - start, len(block))
            kinds.setdefault(block[turn], {})[number] = slots[place]
            if shapes.setdefault(number, slots[place].shape) != slots[place].shape:
                return {}
        start += trained * len(block)
    return {} if left > 1 or (start in slots and slots[start].shape) else kinds


def _has_signs_of(kind: str, slots: _Numbered) -> bool:
    """Second moments are never negative. First moments are here and there, once there are any."""
    if kind.startswith("slot"):
        return True
    tensors, top_bytes = list(slots.values()), b""
    for tensor in (tensors[(len(tensors) - 1) * third // 3] for third in range(4)):
        if width := ITEM_BYTES.get(tensor.dtype):
            top_bytes += tensor.read(0, min(tensor.size, _SIGNS_READ))[width - 1 :: width]
    is_signed = any(byte > 0x80 for byte in top_bytes)
    return (is_signed or not any(top_bytes)) if kind == "m" else not is_signed
