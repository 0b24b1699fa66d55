"""One JSON object per line."""

import json
import re
from typing import Any

from chaosmltrain.logs.formats.records import flatten

_KEYS = re.compile(r'(?:[\s{]*+"[^"]*+"\s*+:)++')
_decode = json.JSONDecoder().raw_decode
_TIMES = ("timestamp", "time", "asctime", "@timestamp")
_MESSAGES = ("message", "msg", "log", "textPayload")


def parse(line: str) -> dict[str, Any] | None:
    try:
        record, end = _decode(line)
    except (ValueError, RecursionError):
        return None
    return record if end == len(line) or line[end:].strip() in ("", ",") else None


def parse_columns(lines: list[str]) -> dict[str, list[Any]] | None:
    """The values under each flattened name, for lines of one shape, without building an object for each.

    None unless all have the same keys, and every comma lies between two values.
    """
    first = flatten(parse(lines[0]) or {})
    if len(first) != lines[0].count(",") + 1:
        return None
    cells, columns = ",".join(lines).split(","), {}
    for index, (name, value) in enumerate(first.items()):
        columns[name] = _values(cells[index :: len(first)])
        if len(columns[name]) != len(lines) or columns[name][:1] != [value]:
            return None
    return columns


def _values(cells: list[str]) -> list[Any]:
    """Of cells such as `{"loss": 0.5}`. Empty unless all have the same keys and braces around the value."""
    first = cells[0]
    if not (keys := _KEYS.match(first)):
        return []
    before, after = keys[0], first[len(first.rstrip("} \r")) :]
    is_constant = first == cells[-1] and cells.count(first) == len(cells)
    text = (first if is_constant else ",".join(cells)).removeprefix(before).removesuffix(after)
    try:
        # Any other key is left in, and is not valid in a list.
        found: list[Any] = json.loads("[" + text.replace(f"{after},{before}", ",") + "]")
    except (ValueError, RecursionError):
        return []
    return found * len(cells) if is_constant else found


def parse_many(lines: list[str]) -> list[dict[str, Any]] | None:
    """Faster than one at a time, for lines of one shape."""
    try:
        records = json.loads(f"[{','.join(lines)}]")
    except (ValueError, RecursionError):
        return None
    return records if len(records) == len(lines) and set(map(type, records)) == {dict} else None


def message(record: dict[str, Any]) -> str | None:
    """The printed line inside the record of a structured logger, after its time."""
    text, time = (
        next((record[key] for key in keys if isinstance(record.get(key), str)), "")
        for keys in (_MESSAGES, _TIMES)
    )
    return f"{time} {text}".strip() if text else None
