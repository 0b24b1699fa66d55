"""As much of HDF5 as tells whether a file was closed, and finds arrays in the layout that h5py writes."""

import random
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from chaosmltrain.saves.formats.leaves import Tensor, joined, stored
from chaosmltrain.saves.reading import File, Incomplete

MAGIC = b"\x89HDF\r\n\x1a\n"

_DATASPACE, _DATATYPE, _LAYOUT, _CONTINUATION, _SYMBOL_TABLE = 0x01, 0x03, 0x08, 0x10, 0x11
_INTEGER, _FLOAT, _OPAQUE = 0, 1, 5
_BIG_ENDIAN, _SIGNED = 0x01, 0x08
_MAX_DEPTH, _MAX_PATH = 32, 500
# Entries and messages. Objects may share them, which could make a small file endless.
_MAX_RECORDS = 300_000


class Group(NamedTuple):
    path: str
    tensors: dict[str, Tensor]
    # With the numbered ones that were not reached.
    size: int


class Hdf5:
    """Objects are addressed by the position of their header."""

    def __init__(self, file: File) -> None:
        self._file, self._at, self._number = file, file.at, file.number
        self._records = 0
        version = self._number(8, 1)
        if self._at(0, len(MAGIC)) != MAGIC or version > 3:
            raise Incomplete(f"{file.name} is damaged")
        flags_at, end_at = (20, 40 + 4 * version) if version < 2 else (11, 28)
        if self._number(flags_at, 1):
            raise Incomplete(f"{file.name} was never closed")
        if (end := self._number(end_at, 8)) != file.size:
            raise Incomplete(f"{file.name} has {file.size} bytes where its header needs {end}")
        # Later versions index their groups in another way, and are only checked for being whole.
        self.root = self._number(end_at + 24, 8) if version < 2 else None

    def members(self, group: int | None) -> dict[str, int]:
        return {name: member for node in self._nodes(group) for name, member in node()}

    def groups(self, is_enough: Callable[[str], bool], first: str) -> Iterator[Group]:
        """Those with datasets. Each is cut short once `is_enough` of its path, so `first` names go ahead."""
        visited = {self.root}

        def below(path: str, group: int | None, depth: int) -> Iterator[Group]:
            tensors, count = {}, None
            for node in self._nodes(group):
                if is_enough(path):
                    count = self._numbered(group)
                    break
                for name, member in sorted(node(), key=lambda entry: first not in entry[0]):
                    if (dataset := self._dataset(member)) is not None:
                        tensors[name] = stored(self._file, *dataset)
                    elif member not in visited and depth < _MAX_DEPTH and len(path) < _MAX_PATH:
                        visited.add(member)
                        yield from below(joined(path, name), member, depth + 1)
            if tensors:
                yield Group(path, tensors, count or len(tensors))

        return below("", self.root, 0)

    def _nodes(self, group: int | None) -> list[Callable[[], list[tuple[str, int]]]]:
        """Each reads a few members. After the first they are shuffled, so that some speak for all."""
        table = self._messages(group).get(_SYMBOL_TABLE)
        if table is None:
            return []
        names = self._number(self._number(table + 8, 8) + 24, 8)
        leaves, branches = list[int](), [self._number(table, 8)]
        for node in branches:
            if self._at(node, 4) != b"TREE":
                raise Incomplete(f"{self._file.name} is damaged")
            self._count(count := self._number(node + 6, 2))
            found = branches if self._number(node + 5, 1) else leaves
            found += [self._number(node + 32 + 16 * index, 8) for index in range(count)]
        leaves[1:] = random.Random(0).sample(leaves[1:], len(leaves[1:]))
        return [partial(self._entries, node, names) for node in leaves]

    def _entries(self, node: int, names: int) -> list[tuple[str, int]]:
        if self._at(node, 4) != b"SNOD":
            raise Incomplete(f"{self._file.name} is damaged")
        self._count(count := self._number(node + 6, 2))
        entries = []
        for entry in range(node + 8, node + 8 + 40 * count, 40):
            start = names + self._number(entry, 8)
            name = self._at(start, min(256, self._file.size - start)).partition(b"\0")[0]
            entries.append((name.decode(errors="replace"), self._number(entry + 8, 8)))
        return entries

    def _numbered(self, group: int | None) -> int:
        """How many members are called by numbers. Their names lie together, unlike all else about them."""
        heap = self._number(self._messages(group)[_SYMBOL_TABLE] + 8, 8)
        self._count((size := self._number(heap + 8, 8)) // 8)
        numbers = re.findall(rb"(?<=\0)\d{1,7}(?=\0)", self._at(self._number(heap + 24, 8), size))
        return max(map(int, numbers), default=-1) + 1

    def integer(self, dataset: int | None) -> int | None:
        """The value of a dataset that is a single integer."""
        start, shape, dtype = self._dataset(dataset) or (0, [], "")
        is_integer = set(shape) <= {1} and dtype.removeprefix("u") in ("int32", "int64")
        return self._number(start, int(dtype[-2:]) // 8) if is_integer else None

    def _dataset(self, header: int | None) -> tuple[int, list[int], str] | None:
        """Where its elements start, its shape and its type."""
        messages = self._messages(header)
        if not messages.keys() >= {_DATASPACE, _DATATYPE, _LAYOUT}:
            return None
        version, rank = self._at(messages[_DATASPACE], 2)
        self._count(rank)
        lengths, layout = messages[_DATASPACE] + (8 if version == 1 else 4), messages[_LAYOUT]
        shape = [self._number(lengths + 8 * axis, 8) for axis in range(rank)]
        if self._at(layout, 2) != b"\x03\x01":
            return 0, shape, "chunked"
        return self._number(layout + 2, 8), shape, self._dtype(messages[_DATATYPE])

    def _dtype(self, message: int) -> str:
        (kind, flags), bits = self._at(message, 2), 8 * self._number(message + 4, 4)
        if kind & 0x0F == _OPAQUE and bits == 16:
            return "bfloat16"  # NumPy lacks the type, so Keras stores it as two bytes of anything.
        names = {_INTEGER: "int" if flags & _SIGNED else "uint", _FLOAT: "float"}
        return "other" if flags & _BIG_ENDIAN else f"{names.get(kind & 0x0F, 'other')}{bits}"

    def _count(self, records: int) -> None:
        self._records += records
        if self._records > _MAX_RECORDS:
            raise Incomplete(f"{self._file.name} has more than the limit of {_MAX_RECORDS:,} records")

    def _messages(self, header: int | None) -> dict[int, int]:
        """Where each kind of message of an object has its body."""
        if header is None or self._number(header, 1) != 1:
            return {}
        found, blocks = {}, [(header + 16, self._number(header + 8, 4))]
        left = self._number(header + 2, 2)
        self._count(left)
        for position, length in blocks:
            end = position + length
            while position < end and left:
                kind, body = self._number(position, 2), position + 8
                if kind == _CONTINUATION:
                    blocks.append((self._number(body, 8), self._number(body + 8, 8)))
                found[kind] = body
                position, left = body + self._number(position + 2, 2), left - 1
        return found
