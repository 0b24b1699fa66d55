"""The variables of a TensorFlow checkpoint or SavedModel, with an optimizer's slots named as such."""

import re
from collections.abc import Iterator
from functools import cache, partial

from chaosmltrain.saves import roles
from chaosmltrain.saves.formats import tensorflow
from chaosmltrain.saves.formats.leaves import Leaves, stored
from chaosmltrain.saves.formats.sources import Files, Source, prefixes
from chaosmltrain.saves.reading import File, Reader
from chaosmltrain.storage.base import Entry
from chaosmltrain.storage.protobuf import BYTES, field_spans, field_values, varint

_TYPES = {
    **{1: "float32", 2: "float64", 14: "bfloat16", 19: "float16", 10: "bool"},
    **{3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64", 17: "uint16", 22: "uint32", 23: "uint64"},
}
_GRAPH = b"_CHECKPOINTABLE_OBJECT_GRAPH"
_MAX_GRAPH_BYTES = 8_000_000
_SLOTS = {"momentum": "m", "velocity": "v", "rms": "v", "Adam": "m", "Adam_1": "v", "Momentum": "m"}
# These count saves and evaluations, and not steps.
_NO_STATE = re.compile(r"^save_counter$|(^|/)_?metrics/")
_SCALER = {"dynamic_scale": "scale", "current_loss_scale": "scale"} | dict.fromkeys(
    ("step_counter", "good_steps"), "_growth_tracker"
)


def sources(reader: Reader, found: Files) -> Iterator[Source]:
    shards: dict[str, list[Entry]] = {}
    for name in sorted(found):
        if (member := tensorflow.MEMBER.fullmatch(name)) and f"{member[1]}.index" in found:
            shards.setdefault(member[1], []).append(found[name])
    bundles = {stem: entries for stem, entries in shards.items() if len(entries) > 1}
    for stem, prefix in prefixes(bundles).items():
        leaves = partial(_leaves, reader, found, stem)
        yield Source(prefix if len(bundles) > 1 else "", tuple(bundles[stem]), leaves)


def _leaves(reader: Reader, found: Files, stem: str) -> Leaves:
    rows = {key: field_values(row) for key, row in tensorflow.rows(File(reader, found[f"{stem}.index"]))}
    count = rows.pop(b"")[1]
    shard = cache(lambda number: File(reader, found[f"{stem}.data-{number:05d}-of-{count:05d}"]))
    labels, graph = {}, rows.pop(_GRAPH, None)
    if graph and graph[5] <= _MAX_GRAPH_BYTES and any(b"/_variables/" in key for key in rows):
        labels = _labels(shard(graph.get(3, 0)).at(graph.get(4, 0), graph[5]))
    for key, row in rows.items():
        name = key.decode(errors="replace").removesuffix(tensorflow.VALUE_SUFFIX)
        # A key that begins with zero is a slice of a partitioned variable, and the variable lists its slices.
        if not name.startswith("\0") and not _NO_STATE.search(name):
            dtype = "sliced" if 7 in row else _TYPES.get(row.get(1, 0), "other")
            shape = [int(field_values(size).get(1, 0)) for size in _repeated(row.get(2, b""), 2)]
            data = shard(row.get(3, 0)).section(row.get(4, 0), row.get(5, 0))
            yield _renamed(name, labels.get(key, "")), stored(data, 0, shape, dtype)


def _repeated(message: bytes, number: int) -> Iterator[bytes]:
    for field, kind, span in field_spans(message, range(len(message))):
        if (field, kind) == (number, BYTES):
            yield message[span.start : span.stop]


def _labels(graph: bytes) -> dict[bytes, str]:
    """What each key's variable was called, such as `adam/dense_kernel_velocity`. The key only numbers it."""
    nodes = _repeated(graph[varint(graph, 0)[1] + 4 :], 1)  # After the string's length and its checksum.
    attributes = (field_values(each) for node in nodes for each in _repeated(node, 2))
    return {each.get(3, b""): each.get(2, b"")[-200:].decode(errors="replace") for each in attributes}


def _renamed(name: str, label: str) -> str:
    owner, is_weight, number = name.partition("/_trainable_variables/")
    if is_weight:  # Keras 3 reaches the weights through its optimizer.
        return f"model/{owner.replace('/', '_')}_variables/{number}"
    variable, is_slot, slot = name.partition("/.OPTIMIZER_SLOT/")
    owner, _, last = (slot or name).rpartition("/")
    own = _SCALER.get(last) or _SCALER.get(label.rpartition("/")[2])
    if own and roles.role_of(name, False) in (roles.OPTIMIZER, roles.SCALER):
        return f"loss_scaler/{owner}/{own}"
    if is_slot:
        return _of_optimizer(f"{owner}/{variable}/{_SLOTS.get(last, last)}")
    if last in ("Adam", "Adam_1", "Momentum"):  # TensorFlow 1.
        return f"optimizer/{owner}/{_SLOTS[last]}"
    # Keras 3 names the slot last, and Keras 2 second.
    kind = re.search(r"_(momentum|velocity|average)(?:_\d+)?$|^\w+/(m|v|velocity|average)/", label)
    if kind and owner.endswith("/_variables"):
        slot = kind[1] or kind[2]
        return f"ema/{name}" if slot == "average" else _of_optimizer(f"{name}/{_SLOTS.get(slot, slot)}")
    return name


def _of_optimizer(name: str) -> str:
    return name if roles.role_of(name) == roles.OPTIMIZER else f"optimizer/{name}"
