"""The encodings that TensorFlow's checkpoints and event files share. Bad bytes raise `ValueError`."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any

import google_crc32c

# The kinds of field in a protocol buffer.
VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
CRC_MASK_DELTA = 0xA282EAD8


def varint(data: bytes, start: int) -> tuple[int, int]:
    """The number at `start`, and the position after it."""
    value = 0
    for position in range(start, min(start + 10, len(data))):
        value |= (data[position] & 0x7F) << 7 * (position - start)
        if data[position] < 0x80:
            return value, position + 1
    raise ValueError("a number is unfinished")


def field_spans(data: bytes, message: range) -> Iterator[tuple[int, int, range]]:
    """Each field's number, its kind, and where in `data` its value lies."""
    position = message.start
    while position < message.stop:
        key, start = varint(data, position)
        kind = key & 7
        if kind == VARINT:
            _, position = varint(data, start)
        elif kind == BYTES:
            length, start = varint(data, start)
            position = start + length
        elif kind in (FIXED64, FIXED32):
            position = start + (8 if kind == FIXED64 else 4)
        else:
            raise ValueError("a field is of an unknown kind")
        if position > message.stop:
            raise ValueError("a field runs past its message")
        yield key >> 3, kind, range(start, position)


def field_values(message: bytes) -> dict[int, Any]:
    """Each field's bytes or integer, by its number."""
    values: dict[int, Any] = {}
    for number, kind, span in field_spans(message, range(len(message))):
        body = message[span.start : span.stop]
        if kind == VARINT:
            values[number] = varint(body, 0)[0]
        else:
            values[number] = body if kind == BYTES else int.from_bytes(body, "little")
    return values


def masked_crc(chunks: Iterable[bytes]) -> int:
    crc: int = reduce(google_crc32c.extend, chunks, 0)
    return ((crc >> 15 | crc << 17) + CRC_MASK_DELTA) & 0xFFFFFFFF
