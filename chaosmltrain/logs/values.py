"""Numbers and moments, as people print them."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,_' \u2019])\d{3}(?:\1\d{3})*(?:\.\d*)?")
_DOT_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:[. ]\d{3})+(?:,\d*)?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(?:[eE][-+]?\d+)?")
_WRAPPED = re.compile(r"(?:[\w.]*\(|\[)+\s*([^,()\[\]]+)[,)\]].*")
_SUFFIXES = {"k": 1e3, "m": 1e6, "b": 1e9, "g": 1e9}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?"
    r"|[01]\d[-/][0-3]\d(?= \d\d:)|\d{8}|(?<=[IWEF])\d{4}"
    rf"|(?i:{'|'.join(_MONTHS)}) +\d\d?"
)
MOMENT = rf"(?:(?:{_DATE})(?:[T_-]|,? +))?\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?(?: [AP]M\b)?"
_MOMENT_PARTS = re.compile(r"(.*?\d\d?:\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(Z|UTC|[AP]M|[-+]\d\d:?\d\d)?")
# Anything later is a date. Anything earlier counts from some start that the log does not give.
EARLIEST_DATE = 9e8
_NO_DIGITS = str.maketrans("", "", "0123456789")
_PLAIN_DATES = {"-- ::", "-- ::.", "--T::", "--T::."}
_ORIGIN = datetime(1970, 1, 1)


def number(cell: object) -> float | None:
    """None if the cell holds no number."""
    if cell is None or cell == "" or isinstance(cell, bool):
        return None
    if isinstance(cell, list):
        return number(cell[0]) if cell and not isinstance(cell[0], list) else None
    try:
        return float(cell)  # type: ignore[arg-type]
    except (TypeError, OverflowError):
        return None
    except ValueError:
        text = str(cell).strip().strip("'\"").replace("\u2212", "-")
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    elif _GROUPED.fullmatch(text):
        text = re.sub(r"[^-\d.]", "", text)
    elif _DOT_GROUPED.fullmatch(text):
        text = re.sub(r"[^-\d,]", "", text).replace(",", ".")
    elif wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[1]
    try:
        return float(text)
    except ValueError:
        return None


def count(cell: object) -> float | None:
    """A step or an epoch: `1200`, `1,200`, `1.2k`, `1.2e3` or `1200/5000`."""
    if not isinstance(cell, str):
        return number(cell)
    text = cell.partition("/")[0].strip(" []")
    if _GROUPED.fullmatch(text):
        return float(re.sub(r"[^-\d.]", "", text))
    value = number(text[:-1] if is_rounded(text) else text)
    return value if value is None or not is_rounded(text) else value * _SUFFIXES[text[-1].lower()]


def is_rounded(cell: object) -> bool:
    return isinstance(cell, str) and cell[-1:].lower() in _SUFFIXES


def moment(cell: object) -> float | None:
    """Seconds, from a number or a date and time."""
    if not isinstance(cell, str) or ":" not in cell:
        return number(cell)
    if len(cell) >= 19 and cell[4] == "-":
        try:
            when = datetime.fromisoformat(cell)
            return when.timestamp() if when.tzinfo else (when - _ORIGIN).total_seconds()
        except ValueError:
            pass
    parts = _MOMENT_PARTS.fullmatch(cell.strip()[:60])
    start = _minute(parts[1], parts[3] or "") if parts else None
    return None if parts is None or start is None else start + float((parts[2] or "0").replace(",", "."))


def plain_numbers(cells: list[Any]) -> NDArray[np.float64]:
    """Raises unless `float` takes them all. A total or an epoch seldom changes, so is converted once."""
    if isinstance(first := cells[0], str) and first == cells[-1] and cells.count(first) == len(cells):
        return np.full(len(cells), float(first))
    return np.fromiter(map(float, cells), float, len(cells))


def plain_moments(cells: list[Any]) -> NDArray[np.float64]:
    """What `moment` gives, much faster. Raises unless all are numbers, or all ISO dates in no zone or UTC."""
    if not isinstance(cells[0], str) or ":" not in cells[0]:
        return plain_numbers(cells)
    joined = "\n".join(cells).replace(",", ".").replace("Z", "")
    if set(joined.translate(_NO_DIGITS).split("\n")) - _PLAIN_DATES or cells[0][4:5] != "-":
        raise ValueError("not plain")
    return np.array(joined.split("\n"), "datetime64[us]").astype(np.int64) / 1e6


@lru_cache(maxsize=1024)
def _minute(text: str, zone: str) -> float | None:
    *date, hour, minute = re.findall(r"\d+", text)
    hours = int(hour) % 12 + 12 * (zone == "PM") if zone.endswith("M") else int(hour)
    seconds = 3600 * hours + 60 * int(minute)
    if zone[:1] in ("+", "-"):
        seconds -= int(zone[0] + "1") * (3600 * int(zone[1:3]) + 60 * int(zone[-2:]))
    if not date:
        return seconds
    if month := re.search("|".join(_MONTHS), text.lower()):
        date = [max(*date, "2000", key=len), str(_MONTHS.index(month[0]) + 1), min(date, key=len)]
    elif len(date) == 1:
        date = [part for part in (date[0][:-4], date[0][-4:-2], date[0][-2:]) if part]
    try:
        return datetime(*_year_month_day(date, text), tzinfo=UTC).timestamp() + seconds
    except (ValueError, OverflowError):
        return None


def _year_month_day(date: list[str], text: str) -> tuple[int, int, int]:
    if len(date) == 2:
        date = ["2000", *date]  # Only differences matter, so any leap year will do.
    first, second, third = map(int, date)
    if len(date[0]) == 4:
        return first, second, third
    if len(date[2]) == 2 and first > 12:
        return 2000 + first, second, third  # Spark's 24/03/01.
    day_first = first > 12 or "." in text
    return (third % 100 + 2000, second, first) if day_first else (third % 100 + 2000, first, second)
