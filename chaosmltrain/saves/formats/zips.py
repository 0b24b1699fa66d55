"""Zip archives, whose directory is written last."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, cast

from chaosmltrain.saves.reading import MAX_HEADER_BYTES, File, Incomplete, OverLimit

MAGIC = b"PK\x03\x04"

_END_RECORD = b"PK\x05\x06"
_END_RECORD_BYTES = 22
_LOCAL_HEADER_BYTES = 30
_HAS_DESCRIPTOR, _DESCRIPTOR_BYTES, _ALIGNMENT = 0x08, (16, 24), 64
_UNPACK_BYTES = 1 << 20


def ends_as_zip(file: File) -> bool:
    return file.tail(_END_RECORD_BYTES).startswith(_END_RECORD)


def starts_in_head(head: bytes) -> dict[str, int]:
    """Where the data of an archive's first members starts, by their names within its one folder."""
    starts: dict[str, int] = {}
    for found in re.finditer(MAGIC + rb".{22}(..)(..)", head, re.DOTALL):
        name_end = found.end() + int.from_bytes(found[1], "little")
        name = head[found.end() : name_end].decode(errors="replace").partition("/")[2]
        starts.setdefault(name, name_end + int.from_bytes(found[2], "little"))
    return starts


class Archive:
    def __init__(self, file: File) -> None:
        self.file = file
        try:
            with zipfile.ZipFile(cast(IO[bytes], file)) as archive:
                self.members = {info.filename: info for info in archive.infolist()}
                directory_start = archive.start_dir
        except zipfile.BadZipFile:
            raise Incomplete(f"{file.name} is cut off before its zip directory") from None
        end = 0
        in_order = sorted(self.members.values(), key=lambda info: info.header_offset)
        ends = [*(info.header_offset for info in in_order[1:]), directory_start]
        self._ends = dict(zip((info.filename for info in in_order), ends, strict=False))
        for index, info in enumerate(in_order):
            # An archive that starts late is one that was stored inside the file where it broke off.
            if info.header_offset < end or (index == 0 and info.header_offset):
                raise Incomplete(f"the zip directory of {file.name} does not match its data")
            end = info.header_offset + _LOCAL_HEADER_BYTES + info.compress_size
        if not 0 < end <= directory_start:
            raise Incomplete(f"the zip directory of {file.name} does not match its data")

    def start_of(self, name: str) -> int:
        offset = self.members[name].header_offset
        if self.file.at(offset, len(MAGIC)) != MAGIC:
            raise Incomplete(f"{name} in {self.file.name} is damaged")
        name_and_extra = self.file.number(offset + 26, 2) + self.file.number(offset + 28, 2)
        return offset + _LOCAL_HEADER_BYTES + name_and_extra

    def start_of_aligned(self, name: str) -> int:
        """PyTorch aligns a member's data and leaves no gap after it, which saves reading its header."""
        info = self.members[name]
        start = self._ends[name] - info.compress_size
        guesses = [start - size for size in _DESCRIPTOR_BYTES if (start - size) % _ALIGNMENT == 0]
        return guesses[0] if guesses and info.flag_bits & _HAS_DESCRIPTOR else self.start_of(name)

    def read(self, name: str, limit: int = MAX_HEADER_BYTES) -> bytes:
        """The member's first `limit` bytes."""
        info, data = self.members[name], io.BytesIO()
        for chunk in self._content(name, min(limit, info.compress_size)):
            data.write(chunk)
            if data.tell() >= limit:
                return data.getvalue()[:limit]
        if info.CRC and info.file_size <= limit and zlib.crc32(data.getvalue()) != info.CRC:
            raise Incomplete(f"{name} in {self.file.name} fails its checksum")
        return data.getvalue()

    def verify(self) -> None:
        """PyTorch can be told to write zero for every checksum, and such a file is valid."""
        if any(info.CRC for info in self.members.values()):
            for name, info in self.members.items():
                crc = 0
                for chunk in self._content(name, info.compress_size):
                    crc = zlib.crc32(chunk, crc)
                self.file.confirm(crc == info.CRC)

    def _content(self, name: str, stored_bytes: int) -> Iterator[bytes]:
        """Not by `ZipFile.open`, which refuses the zero checksums that PyTorch may write."""
        info = self.members[name]
        chunks = self.file.chunks(self.start_of(name), stored_bytes)
        if info.compress_type == zipfile.ZIP_STORED:
            yield from chunks
            return
        if info.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            raise OverLimit(
                f"{self.file.entry.path} is packed by a method other than deflate, which is not read."
            )
        unpacker = zlib.decompressobj(-zlib.MAX_WBITS)
        for chunk in chunks:
            while piece := unpacker.decompress(chunk, _UNPACK_BYTES):
                yield piece
                chunk = unpacker.unconsumed_tail
