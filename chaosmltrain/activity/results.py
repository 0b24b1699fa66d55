"""The shape of a result: plain, finite JSON with a status and a reason."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Final, Literal

Status = Literal["pass", "fail", "inconclusive"]
Result = dict[str, Any]

PASS: Final = "pass"
FAIL: Final = "fail"
INCONCLUSIVE: Final = "inconclusive"


def result(status: Status, reason: str, **measurements: Any) -> Result:
    return {"status": status, "reason": reason, **measurements}


def worst(statuses: Iterable[str]) -> Status:
    """A failure outranks missing evidence, which outranks a pass."""
    seen = set(statuses)
    if FAIL in seen:
        return FAIL
    return INCONCLUSIVE if seen - {PASS} else PASS


def plain(value: Any) -> Any:
    """The runner writes NaN bare and chokes on other types, either of which ruins the journal."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, bool | int | str) else str(value)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Iterable[str], separator: str = ", ", most: int = 8) -> str:
    """Names for a sentence, which must stay readable on a cluster of thousands."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return separator.join(names[:most]) + more


def time_span(seconds: float) -> str:
    if 0 < seconds < 0.01:
        return f"{seconds * 1000:.2g} ms"
    if abs(seconds) < 100:
        return f"{seconds:.2f} s" if abs(seconds) < 1 else f"{seconds:.1f} s"
    if seconds >= 2 * 86400:
        return f"{seconds / 86400:.3g} days"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s".removesuffix(" 0 s")
    return f"{minutes // 60} h {minutes % 60} min".removesuffix(" 0 min")


def capitalised(clause: str) -> str:
    """Unlike `str.capitalize`, it leaves the names further on as they are."""
    return clause[:1].upper() + clause[1:]
