"""Zip archives, whose directory is written last."""

import zipfile
from collections.abc import Iterator
from copy import copy
from typing import IO, cast

from chaosmltrain.activity.errors import Problem
from chaosmltrain.saves.reading import CHUNK_BYTES, MAX_HEADER_BYTES, File, Incomplete

MAGIC = b"PK\x03\x04"

_END_RECORD = b"PK\x05\x06"
_END_RECORD_BYTES = 22
_LOCAL_HEADER_BYTES = 30


def ends_as_zip(file: File) -> bool:
    return file.tail(_END_RECORD_BYTES).startswith(_END_RECORD)


class Archive:
    def __init__(self, file: File) -> None:
        self.file = file
        try:
            self._zip = zipfile.ZipFile(cast(IO[bytes], file))
        except zipfile.BadZipFile:
            raise Incomplete(f"{file.name} is cut off before its zip directory") from None
        self.members, end = {info.filename: info for info in self._zip.infolist()}, 0
        for index, info in enumerate(sorted(self.members.values(), key=lambda info: info.header_offset)):
            # An archive that starts late is one that was stored inside the file where it broke off.
            if info.header_offset < end or (index == 0 and info.header_offset):
                raise Incomplete(f"the zip directory of {file.name} does not match its data")
            end = info.header_offset + _LOCAL_HEADER_BYTES + info.compress_size
        if not 0 < end <= self._zip.start_dir:
            raise Incomplete(f"the zip directory of {file.name} does not match its data")

    def start_of(self, name: str) -> int:
        offset = self.members[name].header_offset
        if self.file.at(offset, len(MAGIC)) != MAGIC:
            raise Incomplete(f"{name} in {self.file.name} is damaged")
        name_and_extra = self.file.number(offset + 26, 2) + self.file.number(offset + 28, 2)
        return offset + _LOCAL_HEADER_BYTES + name_and_extra

    def read(self, name: str, limit: int = MAX_HEADER_BYTES) -> bytes:
        """The member's first `limit` bytes."""
        info = copy(self.members[name])
        info.CRC = info.CRC or None  # type: ignore[assignment]  # With None, `zipfile` checks nothing.
        return next(self._pieces(info, limit, f"{name} in {self.file.name}"), b"")

    def verify(self) -> None:
        """PyTorch can be told to write zero for every checksum, and such a file is valid."""
        if any(info.CRC for info in self.members.values()):
            for info in self.members.values():
                for piece in self._pieces(info, CHUNK_BYTES, self.file.name):
                    self.file.reader.advance(len(piece))
            self.file.confirm(True)

    def _pieces(self, info: zipfile.ZipInfo, size: int, blamed: str) -> Iterator[bytes]:
        self.start_of(info.filename)
        if info.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
            raise Problem(
                f"{self.file.entry.path} is packed by a method other than deflate, which is not read."
            )
        try:
            with self._zip.open(info) as member:
                yield from iter(lambda: member.read(size), b"")
        except (zipfile.BadZipFile, RuntimeError):
            raise Incomplete(f"{blamed} fails its checksum") from None
