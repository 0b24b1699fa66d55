"""NumPy's arrays as tensors, from their bytes or from a pickle's outline."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from chaosmltrain.saves.formats.leaves import ITEM_BYTES, Tensor, require_shape, strided
from chaosmltrain.saves.formats.pickles import Node

_TYPES = {
    **{f"{kind[0]}{size}": f"{kind}{size * 8}" for kind in ("float", "int", "uint") for size in (1, 2, 4, 8)},
    # NumPy knows JAX's bfloat16 only as two bytes.
    **{"b1": "bool", "V2": "bfloat16", "O": "object", "O8": "object"},
}


def element_type(code: str) -> str:
    """From such as "<f4". A big-endian type is not read."""
    return _TYPES.get(code.lstrip("<|="), "other")


def array(read: Callable[[int, int], bytes], dtype: str, shape: Sequence[int], is_fortran: bool) -> Tensor:
    """`read` goes from a first byte and a length to the bytes."""
    width = ITEM_BYTES.get(dtype, 1)
    flat = Tensor(tuple(require_shape(shape)), dtype, lambda first, count: read(first * width, count * width))
    steps = [math.prod(shape[:axis]) for axis in range(len(shape))]
    return strided(flat, 0, shape, steps) if is_fortran else flat


def from_pickle(function: str, items: list[Any]) -> Any:
    """A tensor, the objects in an array of those, or None if `function` makes no array."""
    if function == "scalar":
        kind, data, shape, is_fortran = items[0], items[1], [], False
    elif function == "_frombuffer":  # Protocol 5.
        data, kind, shape, is_fortran = items[0], items[1], items[2].items, items[3] == "F"
        if items[3] == "K":  # Its axes are in an order of its own.
            return Tensor(tuple(shape), "other", lambda first, count: b"")
    elif function in ("_reconstruct", "_reconstruct_array"):  # The second is JAX's.
        _, size, kind, is_fortran, data = items[3 if function == "_reconstruct" else 2].items[:5]
        shape = size.items
    else:
        return None
    dtype = _type_of(kind)
    if dtype == "object":
        return data.items if shape else data.items[0]
    return array(lambda start, length: _bytes(data, start, length), dtype, shape, bool(is_fortran))


def _type_of(kind: Node) -> str:
    code, order = kind.items[0], kind.items[-1].items[1]
    return "bfloat16" if code == "ml_dtypes bfloat16" else element_type(order[:1] + str(code)[:8])


def _bytes(data: Any, start: int, length: int) -> bytes:
    """Protocol 2 writes bytes as a call that encodes a text."""
    part = (data.items[0] if isinstance(data, Node) else data)[start : start + length]
    return part.encode("latin-1") if isinstance(part, str) else bytes(memoryview(part))
