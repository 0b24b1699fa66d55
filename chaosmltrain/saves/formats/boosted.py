"""XGBoost's and LightGBM's model files. They are searched and not parsed, since they can be very long."""

import hashlib
import re
from collections.abc import Iterator

from chaosmltrain.saves.formats.facts import Facts
from chaosmltrain.saves.formats.leaves import MAX_LEAVES, Leaves, Trees, Unreadable
from chaosmltrain.saves.reading import File, Incomplete

# The suffixes of the files that may be models, or anything else.
SUFFIX = r"\.(json|txt|model|bst|xgb|lgb|snapshot_iter_\d+)"

_HEAD_BYTES, _MAX_HEAD_BYTES, _MAX_MODEL_BYTES = 1 << 14, 8_000_000, 48_000_000
_STARTS = {
    "xgboost": re.compile(rb'\{(\s*"learner":\s*\{\s*"|L\0{7}\x07learner\{L\0{7}\n)attributes'),
    "lightgbm": re.compile(rb"tree\nversion=v\d"),
}
_XGBOOST_END = re.compile(rb'version(":\s*\[[\d,\s]+\]\s*\}\s*|\[#L.{8}(i.){3}\}|\[(i.){3}\]\})\Z', re.DOTALL)
_LIGHTGBM_END = re.compile(rb"\n*(pandas_categorical:(null|\[.*\])\s*)?")
# After its key, an array of numbers: as JSON, or as UBJSON's type and count.
_ARRAY = rb'(?:":\s*\[([^]"]{0,4000000})\]|\[\$([dlL])#L(.{8}))'
_UBJSON_TYPES = {b"d": ">f4", b"l": ">i4", b"L": ">i8"}


def format_of(file: File) -> str | None:
    return next((kind for kind, start in _STARTS.items() if start.match(file.head(64))), None)


def examine(file: File, kind: str) -> Facts:
    return Facts(kind, (_xgboost_rounds if kind == "xgboost" else _lightgbm_rounds)(file), holds={"weights"})


def leaves(file: File, kind: str) -> Leaves:
    if file.size > _MAX_MODEL_BYTES:
        raise Unreadable(f"{file.name} is over {_MAX_MODEL_BYTES:,} bytes long")
    digests = []
    for parts in (_xgboost_trees if kind == "xgboost" else _lightgbm_trees)(file.whole()):
        digests.append(hashlib.sha256(b"\n".join(parts)).hexdigest()[:16])
        if len(digests) > MAX_LEAVES:
            raise Unreadable(f"it has more than the limit of {MAX_LEAVES:,} trees")
    yield "trees", Trees(tuple(digests))


def _head_with(file: File, end: bytes) -> bytes:
    """The names of the features come first, and may be many."""
    head = file.head(_HEAD_BYTES)
    return head if end in head else file.head(_MAX_HEAD_BYTES)


def _xgboost_rounds(file: File) -> int | None:
    tail = file.tail(_HEAD_BYTES)
    if not _XGBOOST_END.search(tail):
        raise Incomplete(f"{file.name} is cut off")
    head = _head_with(file, b"tree_info")
    # Where each round's trees begin. Before XGBoost 2 there was one for each output and parallel tree.
    if starts := re.search(rb'iteration_indptr(?:":\s*\[([^]"]*)\]|\[(?:\$.)?#L(.{8}))', head, re.DOTALL):
        return starts[1].count(b",") if starts[2] is None else max(0, int.from_bytes(starts[2][4:]) - 1)
    trees, parallel = _setting(head, b"num_trees"), _setting(head, b"num_parallel_tree")
    outputs = max(1, _setting(tail, b"num_class"), _setting(tail, b"num_target"))
    return trees // (outputs * max(1, parallel)) or None


def _setting(data: bytes, key: bytes) -> int:
    found = re.search(key + rb'(?:":\s*"|SL.{8})(\d{1,18})', data, re.DOTALL)
    return int(found[1]) if found else 0


def _xgboost_trees(data: bytes) -> Iterator[tuple[bytes, ...]]:
    """The same from either encoding. DART keeps its weights apart from the trees."""
    import numpy as np

    def arrays(key: bytes) -> Iterator[bytes]:
        pattern, position = re.compile(key + _ARRAY, re.DOTALL), 0
        while found := pattern.search(data, position):
            position = found.end()
            if found[1] is None:
                values = np.frombuffer(data, _UBJSON_TYPES[found[2]], int.from_bytes(found[3]), position)
                position += values.nbytes
            else:
                values = np.array([float(text) for text in found[1].split(b",") if text])
            with np.errstate(all="ignore"):
                encoded = values.astype("<f4").tobytes()
            yield encoded

    return zip(*map(arrays, (b"left_children", b"split_indices", b"split_conditions")), strict=True)


def _lightgbm_rounds(file: File) -> int | None:
    head = _head_with(file, b"\n\n")
    header = head[: head.find(b"\n\n") + 2]
    outputs = re.search(rb"\nnum_tree_per_iteration=(\d+)\n", header)
    listed = re.search(rb"\ntree_sizes=([\d ]*)\n", header)
    if not (outputs and listed):
        if file.size > len(head):
            return None  # Its header is too long to read.
        raise Incomplete(f"{file.name} is cut off")
    sizes = listed[1].split()
    end = len(header) + sum(map(int, sizes))
    if file.at(end, 12) != b"end of trees":
        raise Incomplete(f"{file.name} is damaged")
    if file.size - end <= _MAX_HEAD_BYTES:
        _, is_whole, rest = file.at(end, file.size - end).rpartition(b"\nend of parameters")
        if not (is_whole and _LIGHTGBM_END.fullmatch(rest)):
            raise Incomplete(f"{file.name} is cut off")
    return len(sizes) // int(outputs[1])


def _lightgbm_trees(data: bytes) -> Iterator[tuple[bytes, ...]]:
    """The splits alone, since DART rescales the leaves of old trees."""
    keys = (b"split_feature", b"threshold", b"left_child")
    lines = ((found[1] for found in re.finditer(rb"\n%b=(.*)" % key, data)) for key in keys)
    return zip(*lines, strict=True)
