"""A worker's captured output."""

import os
from contextlib import suppress

from chaosmltrain.activity.secrets import hidden, quoted

_TAIL_BYTES = 1 << 16


def last_line(path: str) -> str:
    return "".join(last_lines(path, 1))


def last_lines(path: str, count: int) -> list[str]:
    with suppress(OSError), open(path, "rb") as output:
        output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
        tail = output.read(_TAIL_BYTES).decode(errors="replace")
        # A secret may have several lines.
        return list(map(quoted, [line for line in hidden(tail).split("\n") if line.strip()][-count:]))
    return []
