"""Checksums of whole files, of the kinds that storage services keep."""

import hashlib
from typing import Any

import google_crc32c

from chaosmltrain.saves.reading import CHUNK_BYTES, Reader
from chaosmltrain.storage.base import Entry

# An S3 tag is not among them, since it is not always a checksum of the content.
_KINDS: dict[str, Any] = {"crc32c": google_crc32c.Checksum, "md5": lambda: hashlib.md5(usedforsecurity=False)}
RELIABLE = tuple(_KINDS)


def digest(reader: Reader, entry: Entry, kind: str) -> str:
    """Reads the stored bytes. `kind` is one of `RELIABLE`."""
    total = _KINDS[kind]()
    for start in range(0, entry.size, CHUNK_BYTES):
        total.update(chunk := reader.store.read(entry.path, start, CHUNK_BYTES))
        reader.advance(len(chunk))
    return str(total.digest().hex())
