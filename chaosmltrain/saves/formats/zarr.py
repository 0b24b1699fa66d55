"""Zarr arrays, versions 2 and 3, as Orbax writes them.

A chunk is a device's whole share of an array and is packed as one stream, so only its start is cheap to read.
"""

import gzip
import importlib
import io
import json
import math
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from chaosmltrain.saves.formats.leaves import ITEM_BYTES, Tensor, Unreadable
from chaosmltrain.saves.reading import File

DESCRIPTIONS = (".zarray", "zarr.json")

# Slices come from this many of an array's first elements, which are the same however it is sharded.
HEAD_ELEMENTS = 16_384
# Enough for one block of zstd, the least that can be unpacked.
_PACKED_BYTES = (128 << 10) + 32
_MAX_DESCRIPTION_BYTES, _MAX_WINDOW_BYTES = 16_384, 1 << 24
# A few packed bytes can stand for any number of values, so the work has a limit of its own.
_MAX_WORK, _WORK_OF_A_RUN = 100_000_000, 2500
_KINDS = {"f": "float", "i": "int", "u": "uint"}
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}

Stream = File | io.BytesIO
_Index = tuple[int, ...]


def library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Unreadable("reading Orbax's arrays needs `pip install 'chaostoolkit-mltrain[orbax]'`") from None


def unpacked(stream: Any, packing: str | None, limit: int) -> bytes:
    """The first `limit` bytes, or all if there are fewer."""
    if packing is None:
        return bytes(stream.read(limit))
    if packing == "gzip":
        return gzip.GzipFile(fileobj=stream, mode="rb").read(limit)
    if packing != "zstd":
        raise Unreadable("an array is encoded in a way that is not read")
    zstandard = library("zstandard")
    unpacker = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_BYTES)
    try:
        return bytes(unpacker.stream_reader(stream, _PACKED_BYTES, read_across_frames=True).read(limit))
    except zstandard.ZstdError as error:
        raise ValueError(error) from None


class Arrays:
    """Those of one store. `opened` gives the value of a key, or None."""

    def __init__(self, opened: Callable[[str], Stream | None]) -> None:
        self._opened, self._work = opened, 0
        self._head = lru_cache(maxsize=64)(self._read_head)

    def tensor(self, key: str) -> Tensor:
        """`key` is that of an array's description."""
        array = _Array(key, json.loads(self._open(key).read(_MAX_DESCRIPTION_BYTES)))

        def read(first: int, count: int) -> bytes:
            if tensor.size > HEAD_ELEMENTS:
                first = min(first * HEAD_ELEMENTS // tensor.size, HEAD_ELEMENTS - count)
            width, runs = ITEM_BYTES[array.dtype], []
            while count > 0:
                index = _unravelled(first, array.shape)
                outer, within = _divided(index, array.outer)
                inner, at = _divided(within, array.inner)
                length = min(count, array.run_from(index, at))
                self._work += _WORK_OF_A_RUN + length * width
                if self._work > _MAX_WORK:
                    raise Unreadable("the budget for reading it is spent")
                start = _ravelled(at, array.inner) * width
                runs.append(self._head(array, outer, inner)[start : start + length * width])
                first, count = first + length, count - length
            return b"".join(runs)

        tensor = Tensor(array.shape, array.dtype, read)
        return tensor

    def _read_head(self, array: "_Array", outer: _Index, inner: _Index) -> bytes:
        stream = self._open(array.key_of(outer))
        grid, _ = _divided(array.outer, array.inner)
        if (chunks := math.prod(grid)) > 1:
            # A shard ends with the start and the length of each of its chunks, and a checksum.
            stream.seek(-4 - 16 * (chunks - _ravelled(inner, grid)), io.SEEK_END)
            stream.seek(struct.unpack("<Q", stream.read(8))[0])
        elements = min(math.prod(array.inner), HEAD_ELEMENTS)
        return unpacked(stream, array.packing, elements * ITEM_BYTES[array.dtype])

    def _open(self, key: str) -> Stream:
        if (stream := self._opened(key)) is None:
            # Older versions leave out chunks of zeros, but a lost file must not pass for a reset.
            raise Unreadable(f"the chunk {key[-80:]!r} is not stored")
        return stream


class _Array:
    """`outer` is the shape of what one key holds, and `inner` that of the chunks in it."""

    def __init__(self, key: str, description: dict[str, Any]) -> None:
        self._folder = key.rpartition("/")[0]
        self.shape: _Index = tuple(description["shape"])
        self.inner: _Index
        self._is_third = description["zarr_format"] == 3
        if self._is_third:
            self.dtype, codecs = str(description["data_type"]), description["codecs"]
            self.outer = self.inner = tuple(description["chunk_grid"]["configuration"]["chunk_shape"])
            is_usual = True
            if codecs[0]["name"] == "sharding_indexed":
                shard = codecs[0]["configuration"]
                is_usual = len(codecs) == 1 and shard.get("index_location", "end") == "end"
                self.inner, codecs = tuple(shard["chunk_shape"]), shard["codecs"]
            is_usual &= codecs[0] in (_LITTLE_ENDIAN, {"name": "bytes"}) and len(codecs) <= 2
            packing = codecs[1]["name"] if codecs[1:] else None
        else:
            self.outer = self.inner = tuple(description["chunks"])
            self.dtype = kind = str(description["dtype"])
            if kind[0] in "<|" and kind[1] in _KINDS:
                self.dtype = f"{_KINDS[kind[1]]}{8 * int(kind[2:])}"
            is_usual = description["order"] == "C" and not description.get("filters")
            packing = (description["compressor"] or {}).get("id")
        self.packing: str | None = packing if is_usual else "other"
        is_sound = all(type(n) is int and 0 < n < 2**62 for n in (*self.outer, *self.inner))
        if not is_sound or not len(self.shape) == len(self.outer) == len(self.inner):
            raise ValueError("an array has impossible chunks")

    def key_of(self, outer: _Index) -> str:
        if self._is_third:
            return "/".join([self._folder, "c", *map(str, outer)])
        return f"{self._folder}/{'.'.join(map(str, outer)) or 0}"

    def run_from(self, index: _Index, at: _Index) -> int:
        """How many elements from `index` on, which is `at` in its chunk, follow each other there too."""
        cut = max((axis for axis, n in enumerate(self.inner) if n != self.shape[axis]), default=None)
        if cut is None:
            return math.prod(self.shape)
        rows = min(self.inner[cut] - at[cut], self.shape[cut] - index[cut])
        return rows * math.prod(self.shape[cut + 1 :]) - _ravelled(at[cut + 1 :], self.shape[cut + 1 :])


def _divided(index: _Index, shape: _Index) -> tuple[_Index, _Index]:
    pairs = list(map(divmod, index, shape))
    return tuple(whole for whole, _ in pairs), tuple(rest for _, rest in pairs)


def _ravelled(index: Sequence[int], shape: Sequence[int]) -> int:
    return sum(n * math.prod(shape[axis + 1 :]) for axis, n in enumerate(index))


def _unravelled(position: int, shape: Sequence[int]) -> _Index:
    return tuple(position // math.prod(shape[axis + 1 :]) % n for axis, n in enumerate(shape))
