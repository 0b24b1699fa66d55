"""What every tolerance does around its own rules."""

import functools
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from chaoslib.exceptions import ActivityFailed

from chaosmltrain.activity.arguments import convert_arguments
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import PASS, Result, plain
from chaosmltrain.runs.current import current_run

logger = logging.getLogger("chaostoolkit.mltrain")

Rules = Callable[..., Iterator[str]]


def budget(needs: str, probe: str) -> Callable[[Rules], Callable[..., bool]]:
    """Turn a function that yields each miss into a tolerance for results that have the key `needs`."""

    def decorate(rules: Rules) -> Callable[..., bool]:
        @functools.wraps(rules)
        def tolerance(*args: Any, **kwargs: Any) -> bool:
            try:
                limits = convert_arguments(rules, *args, **kwargs)
                value = limits.pop("value", None)
                if not isinstance(value, Mapping) or needs not in value:
                    raise Problem(f"`value` must be the result of {probe}.")
                misses = list(rules(**limits, value=value))
            except Problem as error:
                # The runner counts an exception as a miss, and shows its message nowhere.
                _note(rules.__name__, {}, [str(error).rstrip(".")])
                raise ActivityFailed(str(error)) from None
            _note(rules.__name__, limits, misses)
            return not misses

        tolerance.__signature__ = inspect.signature(rules).replace(return_annotation=bool)  # type: ignore[attr-defined]
        return tolerance

    return decorate


def _note(name: str, limits: dict[str, Any], misses: list[str]) -> None:
    reason = f"{name} was missed: {'; '.join(misses)}." if misses else f"{name} was met."
    if misses:
        logger.warning("  %s", reason)
    current_run().note_budget(
        {"tolerance": name, "limits": plain(limits), "met": not misses, "reason": reason}
    )


def not_passed(value: Result) -> Iterator[str]:
    if value["status"] != PASS:
        yield value["reason"].rstrip(".")


def at_most(value: Result, key: str, limit: float | None) -> Iterator[str]:
    if limit is not None and (value[key] is None or value[key] > limit):
        yield _miss(value, key, f"over the limit of {limit:g}")


def at_least(value: Result, key: str, limit: float | None) -> Iterator[str]:
    if limit is not None and (value[key] is None or value[key] < limit):
        yield _miss(value, key, f"under the minimum of {limit:g}")


def _miss(value: Result, key: str, comparison: str) -> str:
    return (
        f"{key} could not be measured" if value[key] is None else f"{key} is {value[key]:.4g}, {comparison}"
    )
