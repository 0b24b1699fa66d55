"""Copy a file with some of its floats set to NaN, a chunk at a time, and keep it loadable."""

import copy
import struct
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO

from chaosmltrain.activity.messages import Problem
from chaosmltrain.activity.signals import should_stop
from chaosmltrain.saves.formats import zips
from chaosmltrain.saves.reading import CHUNK_BYTES
from chaosmltrain.saves.values.places import Span

# From the path of an original to its copy, which is open and empty.
Writer = Callable[[str, IO[bytes]], None]

# With every bit set, a float of any width is NaN.
_NAN = b"\xff"
_HAS_DESCRIPTOR, _DESCRIPTOR = 0x08, b"PK\x07\x08"


def arrays_in(path: str) -> list[str]:
    """The members of an `.npz`, or nothing for any other file."""
    if not _is_zip(path):
        return []
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return names if all(name.endswith(".npy") for name in names) else []


def with_blank_arrays(members: Collection[str], path: str, file: IO[bytes]) -> None:
    """They may be compressed, so the archive is written anew."""
    with zipfile.ZipFile(path) as original, zipfile.ZipFile(file, "w") as archive:
        for info in original.infolist():
            with original.open(info) as old, archive.open(copy.copy(info), "w", force_zip64=True) as new:
                if info.filename in members:
                    new.write(magic := old.read(8))
                    new.write(length := old.read(2 if magic[6] == 1 else 4))
                    new.write(old.read(int.from_bytes(length, "little")))
                for size in _chunks(info.file_size - old.tell()):
                    new.write(_NAN * size if info.filename in members else old.read(size))


def with_blank_spans(spans: list[Span], path: str, file: IO[bytes]) -> None:
    with open(path, "rb") as original:
        file.writelines(map(original.read, _chunks(Path(path).stat().st_size)))
    for span in spans:
        file.seek(span.start)
        file.writelines(_NAN * size for size in _chunks(span.end - span.start))
    if _is_zip(path):
        _mend_checksums(file, sorted(span.start for span in spans))


def _is_zip(path: str) -> bool:
    """A distributed checkpoint's shard is many in a row, whose checksums PyTorch does not look at."""
    with open(path, "rb") as file:
        return file.read(4) == zips.MAGIC and not path.endswith(".distcp")


def _mend_checksums(file: IO[bytes], changes: list[int]) -> None:
    """In place, since PyTorch aligns its members. Each has its checksum beside it and in the directory."""

    def at(start: int, length: int) -> bytes:
        file.seek(start)
        return file.read(length)

    with zipfile.ZipFile(file) as archive:
        members, record = archive.infolist(), archive.start_dir
    for info in members:
        start = info.header_offset + 30 + sum(struct.unpack("<2H", at(info.header_offset + 26, 4)))
        end = start + info.compress_size
        # PyTorch can be told to write zero for every checksum.
        if info.CRC and bisect_left(changes, start) < bisect_left(changes, end):
            file.seek(start)
            crc = 0
            for size in _chunks(end - start):
                crc = zlib.crc32(file.read(size), crc)
            after = end + 4 * (at(end, 4) == _DESCRIPTOR)
            for place in (
                after if info.flag_bits & _HAS_DESCRIPTOR else info.header_offset + 14,
                record + 16,
            ):
                file.seek(place)
                file.write(crc.to_bytes(4, "little"))
        record += 46 + sum(struct.unpack("<3H", at(record + 28, 6)))


def _chunks(length: int) -> Iterator[int]:
    for done in range(0, length, CHUNK_BYTES):
        if should_stop():
            raise Problem("the run was interrupted")
        yield min(CHUNK_BYTES, length - done)
