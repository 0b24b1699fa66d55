"""What every action and probe does on its way in and out."""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

from chaoslib.exceptions import ActivityFailed

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.arguments import convert_arguments, with_nested_variables
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import INCONCLUSIVE, PASS, Result, plain
from chaosmltrain.activity.signals import interruptible
from chaosmltrain.runs.current import current_run
from chaosmltrain.runs.lifecycle import guard_process_run
from chaosmltrain.runs.run import Run

logger = logging.getLogger("chaostoolkit.mltrain")

Activity = Callable[..., Result]


def activity(function: Activity) -> Activity:
    """Convert the arguments, turn a `Problem` into `ActivityFailed`, log the reason and return plain JSON."""
    can_plan = "dry_run" in inspect.signature(function).parameters

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Result:
        run = current_run()
        run.configure(Access(kwargs.get("configuration")))
        try:
            with interruptible(within_run=run.scoped):
                arguments = convert_arguments(function, *args, **with_nested_variables(kwargs))
                arguments = {name: _in_run_folder(value, run) for name, value in arguments.items()}
                if can_plan and run.dry:
                    arguments["dry_run"] = True
                outcome: Result = plain(function(**arguments))
        except (Problem, OSError) as error:
            raise ActivityFailed(str(error)) from None
        finally:
            guard_process_run()
        _log(outcome)
        return outcome

    return call


def probe(function: Activity) -> Activity:
    """An activity that judges. After a failed fault a healthy system proves nothing, so it cannot pass."""

    @functools.wraps(function)
    def judge(**arguments: Any) -> Result:
        run = current_run()
        outcome = function(**arguments)
        if outcome["status"] == PASS and (doubt := run.doubt()):
            outcome = {**outcome, "status": INCONCLUSIVE, "reason": doubt}
        return outcome

    return activity(judge)


def _in_run_folder(value: Any, run: Run) -> Any:
    """Resolve `run://` in a location, or in a tuple of them."""
    if isinstance(value, tuple):
        return tuple(_in_run_folder(each, run) for each in value)
    if isinstance(value, str) and value.startswith("run://"):
        return str(run.folder / value.removeprefix("run://").lstrip("/"))
    return value


def _log(outcome: Result) -> None:
    status = outcome.get("status", PASS)
    if status == PASS:
        logger.info("  %s", outcome["reason"])
    else:
        cause = f" ({outcome['cause']})" if outcome.get("cause") else ""
        logger.warning("  %s%s: %s", status.upper(), cause, outcome["reason"])
    if outcome.get("hint"):
        logger.warning("  %s", outcome["hint"])
