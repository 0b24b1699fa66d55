"""The leaves of a pickle's outline: tensors as places in their storages, arrays, and plain values."""

from collections.abc import Callable
from typing import Any

from chaosmltrain.saves.formats import arrays
from chaosmltrain.saves.formats.leaves import Leaves, Tensor, Unreadable, flattened, strided
from chaosmltrain.saves.formats.pickles import Node

# From a storage's key, its element type and its length to its elements.
Storages = Callable[[str, str, int], Tensor]

_TYPES = {
    **{"Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64"},
    **{"Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64"},
}
# Each of these holds a tensor as its first argument.
_WRAPPERS = ("_rebuild_parameter", "_rebuild_parameter_with_state")
# A named tuple is pickled without its names. These are Optax's.
_FIELDS = {
    "ScaleByAdamState": ("count", "mu", "nu"),
    "ScaleByRmsState": ("nu",),
    "ScaleByScheduleState": ("count",),
    "TraceState": ("trace",),
}


def leaves(root: Any, storages: Storages) -> Leaves:
    def opened(value: Any) -> Any:
        if not isinstance(value, Node):
            return value
        function, items = value.kind.rpartition(" ")[2], value.items
        if function in _WRAPPERS and items and isinstance(items[0], Node):
            function, items = items[0].kind.rpartition(" ")[2], items[0].items
        if function == "_rebuild_from_type_v2":  # A subclass of tensor: a function, a type and arguments.
            function, items = str(items[0])[-200:].rpartition(" ")[2], items[2].items
        if function in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            storage, offset, shape, strides = items[:4]
            return strided(_storage(storage, storages), offset, shape.items, strides.items)
        if value.kind.startswith(("numpy.", "jax.")) and (array := arrays.from_pickle(function, items)):
            # An array may wrap a single object, such as a dict.
            return array.fields or array.items if isinstance(array, Node) else array
        if function in _FIELDS:
            return dict(zip(_FIELDS[function], items, strict=False))
        if value.kind == "storage":
            return _storage(value, storages)
        if value.kind == "dict" or value.fields:
            return value.fields
        # An enumeration's member is made from its value.
        return items[0] if value.kind != "list" and len(items) == 1 and isinstance(items[0], str) else items

    return flattened(root, opened)


def elsewhere(key: str, dtype: str, elements: int) -> Tensor:
    """The storages of a pickle that is read without its data."""

    def read(first: int, count: int) -> bytes:
        raise Unreadable("the data of its tensors lies outside its pickle")

    return Tensor((elements,), dtype, read)


def element_type(kind: Any) -> str:
    """Such as "Float", from the class of a storage."""
    return str(kind)[-200:].rpartition(" ")[2].removesuffix("Storage")


def _storage(node: Node, storages: Storages) -> Tensor:
    _, kind, key, _, elements = node.items[:5]
    return storages(key, _TYPES.get(element_type(kind), "other"), elements)
