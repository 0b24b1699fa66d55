"""A TensorFlow checkpoint: `PREFIX.index`, a table of where each tensor lies in `PREFIX.data-*`."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from chaosmltrain.saves import names
from chaosmltrain.saves.folder import Folder
from chaosmltrain.saves.formats.facts import STEP_KEYS, Facts, parts_of_tensors
from chaosmltrain.saves.reading import File, Incomplete
from chaosmltrain.storage.base import Entry
from chaosmltrain.storage.protobuf import field_values, masked_crc, varint

# The group is the checkpoint's prefix.
MEMBER = re.compile(r"(.+)\.(?:index|data-\d{5}-of-\d{5})(?:\.tempstate\d+)?")
VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES, _MAX_KEY_BYTES = 48, 4096
_INTEGER_TYPES = {3: 4, 9: 8, 22: 4, 23: 8}
# The checksums of strings and variants are not those of their stored bytes.
_ENCODED_TYPES = (7, 21)
_OPTIMIZER_STEP = re.compile(r"(.*/)?optimizer/_?iter(ations)?")


class _Tensor(NamedTuple):
    dtype: int
    shard: int
    offset: int
    size: int
    crc: int


def files_of(folder: Folder, prefix: str) -> list[Entry]:
    listed = folder.starting_with(f"{prefix}.")
    return [entry for entry in listed if (member := MEMBER.fullmatch(entry.name)) and member[1] == prefix]


def examine(folder: Folder, prefix: str) -> Facts:
    index = folder.require(f"{prefix}.index", passed_over=True)
    with folder.reader.open(index) as file:
        table = dict(rows(file))
        shard_count = int(field_values(table.pop(b""))[1])
        tensors = {key.decode(errors="replace"): _tensor(value) for key, value in table.items()}
        shards = [folder.require(f"{prefix}.data-{n:05d}-of-{shard_count:05d}") for n in range(shard_count)]
        by_shard: list[list[_Tensor]] = [[] for _ in shards]
        for tensor in tensors.values():
            by_shard[tensor.shard].append(tensor)
    for shard, stored in zip(shards, by_shard, strict=True):
        with folder.reader.open(shard) as file:
            for tensor in sorted(stored, key=lambda tensor: tensor.offset):
                file.require(tensor.offset, tensor.size)
                if folder.reader.full and tensor.size and tensor.dtype not in _ENCODED_TYPES:
                    file.confirm(masked_crc(file.chunks(tensor.offset, tensor.size)) == tensor.crc)

    counters = {
        name.removesuffix(VALUE_SUFFIX): tensor
        for name, tensor in tensors.items()
        if tensor.size == _INTEGER_TYPES.get(tensor.dtype)
    }

    def value(keys: Iterable[str]) -> int | None:
        for tensor in (counters[key] for key in keys if key in counters):
            with folder.reader.open(shards[tensor.shard]) as file:
                data = file.at(tensor.offset, tensor.size)
                if masked_crc([data]) != tensor.crc:
                    raise Incomplete(f"{file.name} fails its checksum")
                return max(0, int.from_bytes(data, "little", signed=True))
        return None

    step = value(STEP_KEYS)
    if step is None:
        # An optimizer that another process steps stays at zero.
        step = value(filter(_OPTIMIZER_STEP.fullmatch, counters)) or None
    counts_saves = step is None and value(["save_counter"]) == names.parse(prefix.rpartition("/")[2]).step
    # A key that begins with zero is a slice of a partitioned variable.
    holds = parts_of_tensors(name.removesuffix(VALUE_SUFFIX) for name in tensors if not name.startswith("\0"))
    # Keras 3 reaches the weights through its optimizer.
    if any("/_trainable_variables/" in name for name in tensors):
        holds.add("weights")
    return Facts("tensorflow", step, None, holds, index.modified, name_counts_steps=not counts_saves)


def _tensor(encoded: bytes) -> _Tensor:
    entry = field_values(encoded)
    return _Tensor(*(int(entry.get(number, 0)) for number in (1, 3, 4, 5, 6)))


def rows(file: File) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of a LevelDB table."""
    table = file.whole()
    if len(table) < _FOOTER_BYTES or not table.endswith(_MAGIC):
        raise Incomplete(f"{file.name} is cut off before its footer")
    footer = table[-_FOOTER_BYTES:]
    after_meta_handle = varint(footer, varint(footer, 0)[1])[1]
    end = 0
    for _, handle in _block(table, footer[after_meta_handle:]):
        start, position = varint(handle, 0)
        if start < end:
            raise ValueError("two blocks overlap")
        end = start + 1 + varint(handle, position)[0]
        yield from _block(table, handle)
    file.confirm(True)


def _block(table: bytes, handle: bytes) -> Iterator[tuple[bytes, bytes]]:
    start, position = varint(handle, 0)
    end = start + varint(handle, position)[0]
    stored = int.from_bytes(table[end + 1 : end + 5], "little")
    if table[end] or masked_crc([table[start : end + 1]]) != stored:
        raise ValueError("a block fails its checksum")
    restarts = int.from_bytes(table[end - 4 : end], "little")
    key, position = b"", start
    while position < end - 4 * (restarts + 1):
        shared, position = varint(table, position)
        fresh, position = varint(table, position)
        length, position = varint(table, position)
        key = key[:shared] + table[position : position + fresh]
        position += fresh + length
        if (
            len(key) > _MAX_KEY_BYTES
        ):  # Each key may repeat the last, so their sum is not bounded by the file.
            raise ValueError("a key is impossibly long")
        yield key, table[position - length : position]
