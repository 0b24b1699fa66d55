"""OCDBT, TensorStore's database: where the value of each key lies.

TensorStore sees one node at a time, in memory, so it opens no file and needs no credentials.
"""

import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from chaosmltrain.saves.formats.leaves import Unreadable
from chaosmltrain.saves.formats.zarr import library, unpacked
from chaosmltrain.saves.reading import File

MANIFEST = "manifest.ocdbt"

_MAX_MANIFEST_BYTES, _MAX_NODE_BYTES = 16_384, 20_000_000
# The memory that the index may take once it is decoded, and what is reckoned beyond its text.
_MAX_BYTES, _NODE_BYTES, _ENTRY_BYTES = 150_000_000, 100_000, 1000
_HEADER_BYTES, _CHECKSUM_BYTES = 14, 4
_TOO_LARGE = "the index of its chunks is too large to read"


class Place(NamedTuple):
    # Paths are relative to the manifest's folder. The base leads the paths in a node that lies here.
    base: str
    path: str
    start: int
    length: int


def values(manifest: File, opened: Callable[[Place], File]) -> Iterator[tuple[str, bytes | Place]]:
    _body(manifest, _MAX_MANIFEST_BYTES)
    root = _decoded(manifest, None)["versions"][-1]["root"]
    pending, left = [(b"", _place("", root["location"]))] if "location" in root else [], _MAX_BYTES
    while pending:
        prefix, place = pending.pop()
        node = opened(place)
        if (left := left - _decoded_size(_body(node, _MAX_NODE_BYTES), len(prefix) + len(place.base))) < 0:
            raise Unreadable(_TOO_LARGE)
        for entry in _decoded(node, f"btreenode::{MANIFEST}:0:{node.size}")["entries"]:
            if "location" in entry:
                pending.append(
                    (prefix + entry["subtree_common_prefix"], _place(place.base, entry["location"]))
                )
            elif "inline_value" in entry:
                yield (prefix + entry["key"]).decode(), entry["inline_value"]
            else:
                yield (prefix + entry["key"]).decode(), _place(place.base, entry["indirect_value"])


def _place(outer: str, location: str) -> Place:
    _, base, path, start, length = map(unquote, location.split(":"))
    return Place(outer + base, outer + base + path, int(start), int(length))


def _decoded(file: File, location: str | None) -> Any:
    tensorstore = library("tensorstore")
    memory = tensorstore.KvStore.open("memory://").result()
    memory[MANIFEST] = file.whole()
    return tensorstore.ocdbt.dump(memory, location).result()


def _body(file: File, limit: int) -> bytes:
    """TensorStore would unpack it whatever that takes."""
    if file.size > limit:
        raise Unreadable(_TOO_LARGE)
    frame = file.whole()
    packing = {b"\0\0": None, b"\0\1": "zstd"}[frame[_HEADER_BYTES - 2 : _HEADER_BYTES]]
    if len(body := unpacked(io.BytesIO(frame[_HEADER_BYTES:-_CHECKSUM_BYTES]), packing, limit)) == limit:
        raise Unreadable(_TOO_LARGE)
    return body


def _decoded_size(node: bytes, inherited: int) -> int:
    """An upper bound. A path or a key may repeat most of the one before it, so a small node can be vast."""
    stream = io.BytesIO(node[1:])

    def number() -> int:
        value = 0
        for shift in range(0, 64, 7):
            value |= ((byte := stream.read(1)[0]) & 0x7F) << shift
            if byte < 0x80:
                break
        return value

    def column(count: int) -> list[int]:
        if count * _ENTRY_BYTES > _MAX_BYTES:
            raise Unreadable(_TOO_LARGE)
        return [number() for _ in range(count)]

    files = number()
    shared, own, _ = column(files - 1), column(files), column(files)
    stream.seek(sum(own), io.SEEK_CUR)
    entries = number()
    # Escaping makes a path up to three times as long.
    each = _ENTRY_BYTES + inherited + 3 * (max(shared, default=0) + max(own, default=0))
    return _NODE_BYTES + 2 * (len(node) + sum(column(entries - 1))) + sum(shared) + entries * each
