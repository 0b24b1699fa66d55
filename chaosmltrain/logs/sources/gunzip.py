"""Unpack a gzip file that arrives in pieces, and may still grow."""

import zlib
from collections.abc import Iterator

from chaosmltrain.activity.messages import Problem
from chaosmltrain.logs import limits

GZIP_MAGIC = b"\x1f\x8b"


class Gunzip:
    def __init__(self, path: str) -> None:
        self._path = path
        self._member = zlib.decompressobj(wbits=31)
        self._allowed = limits.GZIP_FREE_BYTES

    def unpack(self, data: bytes) -> Iterator[bytes]:
        self._allowed += limits.GZIP_RATIO * len(data)
        while True:
            if self._member.eof:
                if not (data := data.lstrip(b"\0")):
                    return
                self._member = zlib.decompressobj(wbits=31)
            try:
                piece = self._member.decompress(data, limits.MIB)
            except zlib.error as error:
                raise Problem(f"{self._path} is damaged gzip: {error}.") from None
            data = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            self._allowed -= len(piece)
            if self._allowed < 0:
                raise Problem(
                    f"{self._path} unpacks to beyond the limit of {limits.GZIP_RATIO} times its size."
                )
            if not piece and not data:
                return
            yield piece
