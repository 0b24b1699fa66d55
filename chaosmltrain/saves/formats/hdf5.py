"""As much of HDF5 as tells whether a file was closed, and finds a counter in the layout that h5py writes."""

from chaosmltrain.saves.reading import File, Incomplete

MAGIC = b"\x89HDF\r\n\x1a\n"

_DATATYPE, _LAYOUT, _CONTINUATION, _SYMBOL_TABLE = 0x03, 0x08, 0x10, 0x11
_MAX_BLOCKS = 2000


class Hdf5:
    """Objects are addressed by the position of their header."""

    def __init__(self, file: File) -> None:
        self._file, self._at, self._number = file, file.at, file.number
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
        table = self._messages(group).get(_SYMBOL_TABLE)
        if table is None:
            return {}
        names = self._number(self._number(table + 8, 8) + 24, 8)
        members, nodes = {}, [self._number(table, 8)]
        for node in nodes:
            count = self._number(node + 6, 2)
            if len(nodes) > _MAX_BLOCKS or self._at(node, 4) not in (b"TREE", b"SNOD"):
                raise Incomplete(f"{self._file.name} is damaged")
            if self._at(node, 4) == b"TREE":
                nodes += [self._number(node + 32 + 16 * index, 8) for index in range(count)]
                continue
            for entry in range(node + 8, node + 8 + 40 * count, 40):
                start = names + self._number(entry, 8)
                name = self._at(start, min(256, self._file.size - start)).partition(b"\0")[0]
                members[name.decode(errors="replace")] = self._number(entry + 8, 8)
        return members

    def integer(self, dataset: int | None) -> int | None:
        """The value of a dataset that is a single integer."""
        messages = self._messages(dataset)
        if _DATATYPE not in messages or _LAYOUT not in messages:
            return None
        is_integer = self._number(messages[_DATATYPE], 1) & 0x0F == 0
        width, layout = self._number(messages[_DATATYPE] + 4, 4), messages[_LAYOUT]
        is_contiguous = self._at(layout, 2) == b"\x03\x01"
        if is_integer and is_contiguous and width == self._number(layout + 10, 8) and width in (4, 8):
            return self._number(self._number(layout + 2, 8), width)
        return None

    def _messages(self, header: int | None) -> dict[int, int]:
        """Where each kind of message of an object has its body."""
        if header is None or self._number(header, 1) != 1:
            return {}
        found, blocks = {}, [(header + 16, self._number(header + 8, 4))]
        left = self._number(header + 2, 2)
        for position, length in blocks:
            end = position + length
            while position < end and left:
                kind, body = self._number(position, 2), position + 8
                if kind == _CONTINUATION:
                    blocks.append((self._number(body, 8), self._number(body + 8, 8)))
                found[kind] = body
                position, left = body + self._number(position + 2, 2), left - 1
        return found
