"""NumPy's `.npy`, a header in text and then the elements, and `.npz`, a zip of those."""

import re
import zipfile
import zlib
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

from chaosmltrain.saves import roles
from chaosmltrain.saves.formats import pickled
from chaosmltrain.saves.formats.arrays import array, element_type
from chaosmltrain.saves.formats.facts import STEP_KEYS, Facts, counter
from chaosmltrain.saves.formats.leaves import ITEM_BYTES, Leaves, Tensor, Unreadable, joined, number_in
from chaosmltrain.saves.formats.pickles import MAX_OUTLINED_BYTES, Outline
from chaosmltrain.saves.formats.zips import Archive
from chaosmltrain.saves.reading import File

MAGIC = b"\x93NUMPY"

# Of a folder of arrays in a bucket, where each object is whole, only so many are examined.
MOST_EXAMINED = 12

_HEAD_BYTES, _MAX_SCALAR_BYTES = 1024, 136
_HEADER = re.compile(rb"'descr': '(.\w+)',\s*'fortran_order': (True|False),\s*'shape': \(([\d, ]*)\)")
# Deflate has no random access, so a compressed array is unpacked whole.
_MAX_UNPACKED_BYTES, _MAX_ALL_UNPACKED_BYTES = 16_000_000, 48_000_000
# The header of each array in a large archive costs a read of its own.
_MOST_ARRAYS, _MOST_REMOTE_ARRAYS, _LARGE_BYTES = 1500, 100, 12_000_000


class _Content(NamedTuple):
    size: int
    head: bytes
    read: Callable[[int, int], bytes]


def examine(file: File) -> Facts:
    name = file.name.removesuffix(".npy")
    start, dtype, shape, _ = _header(file.head(_HEAD_BYTES))
    file.require(start, Tensor(shape, dtype, file.exactly).size * ITEM_BYTES.get(dtype, 0))
    is_scalar = file.size <= _MAX_SCALAR_BYTES
    return _facts({name: is_scalar}, lambda _: _Content(file.size, file.whole(), file.at))


def is_npz(archive: Archive) -> bool:
    return all(name.endswith(".npy") for name in archive.members)


def examine_zip(archive: Archive) -> Facts:
    def content(name: str) -> _Content:
        data = archive.read(f"{name}.npy", _HEAD_BYTES)
        return _Content(len(data), data, lambda start, length: data[start : start + length])

    sizes = {name.removesuffix(".npy"): info.file_size for name, info in archive.members.items()}
    return _facts({name: size <= _MAX_SCALAR_BYTES for name, size in sizes.items()}, content)


def _facts(is_scalar: dict[str, bool], content: Callable[[str], _Content]) -> Facts:
    keys = (key for key in (*STEP_KEYS, "epoch") if is_scalar.get(key))
    counters = {key: number_in(leaf) for key in keys for _, leaf in _leaves(content(key))}
    numbers = [name for name in is_scalar if is_scalar[name]]
    holds = roles.held((name for name in is_scalar if not is_scalar[name]), numbers)
    return Facts("numpy", counter(counters), counter(counters, ["epoch"]), holds)


def leaves(file: File) -> Leaves:
    return _leaves(_Content(file.size, file.head(_HEAD_BYTES), file.exactly))


def leaves_of_zip(archive: Archive) -> Leaves:
    members, file = archive.members, archive.file
    packed = sorted(
        (i.file_size, name) for name, i in members.items() if i.compress_type != zipfile.ZIP_STORED
    )
    affordable = {
        name
        for (size, name), total in zip(packed, accumulate(size for size, _ in packed), strict=True)
        if size <= _MAX_UNPACKED_BYTES and total <= _MAX_ALL_UNPACKED_BYTES
    }

    @lru_cache(maxsize=1)
    def unpacked(name: str) -> bytes:
        if name not in affordable:
            raise Unreadable(f"the large arrays in {file.name} are compressed")
        return archive.read(name, members[name].file_size + _HEAD_BYTES)

    def read(name: str, start: int, length: int) -> bytes:
        return unpacked(name)[start : start + length]

    is_costly = "://" in file.entry.path and file.size > _LARGE_BYTES
    most = _MOST_REMOTE_ARRAYS if is_costly else _MOST_ARRAYS
    for name in _in_order(archive)[:most]:
        size, head = members[name].file_size, archive.read(name, _HEAD_BYTES)
        if members[name].compress_type == zipfile.ZIP_STORED:
            content = _Content(size, head, file.section(archive.start_of(name), size).exactly)
        else:
            content = _Content(size, head, partial(read, name))
        yield from ((joined(name.removesuffix(".npy")[:200], key), leaf) for key, leaf in _leaves(content))
    if len(members) > most:
        raise Unreadable(f"only {most:,} of the {len(members):,} arrays in {file.name} are listed")


def _in_order(archive: Archive) -> list[str]:
    """The counters, then a fair mix of the rest."""
    sizes = {name: info.file_size for name, info in archive.members.items()}
    return sorted(sizes, key=lambda name: (sizes[name] > _MAX_SCALAR_BYTES, zlib.crc32(name.encode())))


def _leaves(content: _Content) -> Leaves:
    start, dtype, shape, is_fortran = _header(content.head)
    if dtype != "object":
        yield "", array(lambda at, length: content.read(start + at, length), dtype, shape, is_fortran)
    elif content.size <= MAX_OUTLINED_BYTES:
        yield from pickled.leaves(Outline(content.read(0, content.size), start).root, pickled.elsewhere)


def _header(head: bytes) -> tuple[int, str, tuple[int, ...], bool]:
    """Where the elements start, their type, the shape, and whether the first axis varies fastest."""
    if not head.startswith(MAGIC):
        raise ValueError("it is no array")
    text = 10 if head[6] == 1 else 12
    start = text + int.from_bytes(head[8:text], "little")
    found = _HEADER.search(head[:start])
    if len(head) < min(start, _HEAD_BYTES):
        raise ValueError("its header is cut off")
    if not found:  # Records, or times.
        return start, "other", (0,), False
    shape = tuple(map(int, re.findall(rb"\d+", found[3])))
    return start, element_type(found[1].decode()), shape, found[2] == b"True"
