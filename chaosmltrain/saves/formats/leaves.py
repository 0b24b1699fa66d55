"""What a checkpoint holds, by name: numbers, words, and tensors that have yet to be read.

A name joins the keys that lead to a leaf with "/". It is the same in every save of one job.
"""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from chaosmltrain.saves.reading import File

# The element types that are read. All are little-endian.
ITEM_BYTES = {
    **dict.fromkeys(("bool", "int8", "uint8"), 1),
    **dict.fromkeys(("float16", "bfloat16", "int16", "uint16"), 2),
    **dict.fromkeys(("float32", "int32", "uint32"), 4),
    **dict.fromkeys(("float64", "int64", "uint64"), 8),
}
_CODES = {"int32": "i", "uint32": "I", "int64": "q", "uint64": "Q", "float32": "f", "float64": "d"}
MAX_LEAVES = 200_000
_MAX_DEPTH, _MAX_KEY, _MAX_NAME, _MAX_DIMENSIONS = 24, 200, 400, 16
# A longer list of plain values is data, such as a history of losses.
_MAX_PLAIN_ITEMS = 16
_MAX_SPAN_BYTES = 1 << 20


class Unreadable(Exception):
    """Why some values cannot be read although the checkpoint may be whole, as a clause."""


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    # One of `ITEM_BYTES`, or any other word for a type that is not read.
    dtype: str
    # From a first element and a count, in row-major order of the whole tensor, to their bytes.
    read: Callable[[int, int], bytes]

    def __post_init__(self) -> None:
        require_shape(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Trees(NamedTuple):
    """A boosted model: a digest of each tree, in order."""

    digests: tuple[str, ...]


Leaf = Tensor | Trees | float | str
Leaves = Iterator[tuple[str, Leaf]]


def require_shape(shape: Sequence[int]) -> Sequence[int]:
    is_sound = len(shape) <= _MAX_DIMENSIONS and all(type(n) is int and 0 <= n < 2**62 for n in shape)
    if not is_sound or math.prod(shape) >= 2**62:
        raise ValueError("a tensor has an impossible shape")
    return shape


def number_in(leaf: Leaf) -> float | None:
    """The value of a number, or of a tensor of one element that may be a counter."""
    if isinstance(leaf, Tensor) and leaf.size == 1 and leaf.dtype in _CODES:
        return float(struct.unpack(f"<{_CODES[leaf.dtype]}", leaf.read(0, 1))[0])
    return leaf if isinstance(leaf, float) else None


def stored(file: File, start: int, shape: Sequence[int], dtype: str) -> Tensor:
    """A tensor whose elements lie in row-major order from `start` on."""
    width = ITEM_BYTES.get(dtype, 1)
    return Tensor(
        tuple(shape), dtype, lambda first, count: file.exactly(start + first * width, count * width)
    )


def strided(flat: Tensor, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
    """A view of `flat`'s elements, such as a transposed one."""

    def read(first: int, count: int) -> bytes:
        if all(n == 1 or step == math.prod(shape[axis + 1 :]) for axis, (n, step) in enumerate(axes)):
            return flat.read(offset + first, count)
        import numpy as np

        indices = np.unravel_index(np.arange(first, first + count), shape)
        places = offset + sum(index * step for index, step in zip(indices, strides, strict=True))
        low, span, width = int(np.min(places)), int(np.ptp(places)) + 1, ITEM_BYTES[flat.dtype]
        if span * width > _MAX_SPAN_BYTES:
            raise Unreadable("a large tensor is stored transposed")
        return np.frombuffer(flat.read(low, span), f"V{width}")[places - low].tobytes()

    axes = list(zip(shape, strides, strict=True))
    return Tensor(tuple(shape), flat.dtype, read)


def flattened(root: Any, opened: Callable[[Any], Any] = lambda value: value) -> Leaves:
    """The leaves of nested dicts and lists. `opened` turns any other value into one of those, or a leaf."""
    pending, visited, count = [("", root, 0)], set(), 0
    while pending:
        name, raw, depth = pending.pop()
        if id(raw) in visited:
            continue  # Shared containers could make a small file endless.
        value = opened(raw)
        if isinstance(value, Tensor | str):
            yield name, value
        elif type(value) is float or (type(value) is int and abs(value) < 2**63):
            yield name, float(value)
        elif isinstance(value, dict | list) and depth < _MAX_DEPTH and len(name) < _MAX_NAME:
            is_list = isinstance(value, list)
            if is_list and len(value) > _MAX_PLAIN_ITEMS and _is_plain(value[0]):
                continue
            if (count := count + len(value)) > MAX_LEAVES:
                raise Unreadable(f"it has more than the limit of {MAX_LEAVES:,} entries")
            # An optimizer's groups share one tuple of betas, which each of them needs.
            if not (is_list and all(map(_is_plain, value))):
                visited.add(id(raw))
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            inner = [(joined(name, _key(key)), item, depth + 1) for key, item in entries]
            pending += reversed(inner)


def joined(*keys: str) -> str:
    return "/".join(filter(None, keys))


def _is_plain(value: Any) -> bool:
    return isinstance(value, int | float | str)


def _key(key: Any) -> str:
    return (
        key[:_MAX_KEY] if isinstance(key, str) else str(key) if type(key) is int and abs(key) < 2**63 else "?"
    )
