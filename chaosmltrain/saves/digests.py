"""Checksums of whole files, of the kinds that storage services keep."""

import hashlib

import google_crc32c

from chaosmltrain.saves.reading import Reader
from chaosmltrain.storage.base import Entry

# An S3 tag is not among them, since it is not always a checksum of the content.
RELIABLE = ("crc32c", "md5")

_CHUNK_BYTES = 8 << 20


def digest(reader: Reader, entry: Entry, kind: str) -> str:
    """Reads the stored bytes. `kind` is one of `RELIABLE`."""
    crc, md5 = 0, hashlib.md5(usedforsecurity=False)
    for start in range(0, entry.size, _CHUNK_BYTES):
        chunk = reader.store.read(entry.path, start, _CHUNK_BYTES)
        if kind == "md5":
            md5.update(chunk)
        else:
            crc = google_crc32c.extend(crc, chunk)
        reader.advance(len(chunk))
    return md5.hexdigest() if kind == "md5" else f"{crc:08x}"
