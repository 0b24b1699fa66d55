"""What every tolerance does around its own rules."""

import functools
import inspect
import logging
from collections.abc import Callable, Iterator
from typing import Any

from chaoslib.exceptions import ActivityFailed

from chaosmltrain.activity.arguments import convert_arguments
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import PASS, Verdict, fits, from_json, to_json
from chaosmltrain.runs.current import current_run

logger = logging.getLogger("chaostoolkit.mltrain")

Rules = Callable[..., Iterator[str]]

_VALUE = inspect.Parameter("value", inspect.Parameter.KEYWORD_ONLY, default=None)


def budget(kind: type, probe: str) -> Callable[[Rules], Callable[..., bool]]:
    """Turn a function that takes a result of this `kind`, and yields each miss, into a tolerance."""

    def decorate(rules: Rules) -> Callable[..., bool]:
        own = inspect.Signature(list(inspect.signature(rules).parameters.values())[1:])

        @functools.wraps(rules)
        def tolerance(*args: Any, value: Any = None, **kwargs: Any) -> bool:
            try:
                limits = convert_arguments(own, *args, **kwargs)
                if not fits(kind, value):
                    raise Problem(f"`value` must be the result of {probe}.")
                misses = list(rules(from_json(kind, value), **limits))
            except Problem as error:
                # The runner counts an exception as a miss, and shows its message nowhere.
                _note(rules.__name__, {}, [str(error).rstrip(".")])
                raise ActivityFailed(str(error)) from None
            _note(rules.__name__, limits, misses)
            return not misses

        vars(tolerance)["__signature__"] = inspect.Signature([*own.parameters.values(), _VALUE])
        return tolerance

    return decorate


def _note(name: str, limits: dict[str, Any], misses: list[str]) -> None:
    reason = f"{name} was missed: {'; '.join(misses)}." if misses else f"{name} was met."
    if misses:
        logger.warning("  %s", reason)
    current_run().note_budget(
        {"tolerance": name, "limits": to_json(limits), "met": not misses, "reason": reason}
    )


def not_passed(found: Verdict) -> Iterator[str]:
    if found.status != PASS:
        yield found.reason.rstrip(".")


def within(found: Verdict, key: str, least: float | None = None, most: float | None = None) -> Iterator[str]:
    if (figure := getattr(found, key)) is None:
        if (least, most) != (None, None):
            yield f"{key} could not be measured"
    elif most is not None and figure > most:
        yield f"{key} is {figure:.4g}, over the limit of {most:g}"
    elif least is not None and figure < least:
        yield f"{key} is {figure:.4g}, under the minimum of {least:g}"
