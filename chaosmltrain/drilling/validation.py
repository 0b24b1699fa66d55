"""The validation loss on both sides of a restart. It is shown, and judges nothing."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem
from chaosmltrain.logs import names
from chaosmltrain.logs.history import History
from chaosmltrain.logs.query import LogQuery
from chaosmltrain.logs.sources.files import LogReader
from chaosmltrain.review.report import Report


def across_restart(logs: Iterable[str], metric: str | None, report: Report, access: Access) -> str | None:
    """From the first of the logs that has one. `metric` is the training loss's."""
    if report.training and report.training.restarts:
        restart = report.training.restarts[0]
        for history in (_read(LogQuery((log,), metric), access) for log in logs):
            if history and history.step_unit == report.training.step_unit:
                return _across(history, restart.last_step_before, restart.first_step_after)
    return None


def metric_in(query: LogQuery, access: Access) -> str | None:
    """The name of the log's validation loss, if it has one besides the metric of the query."""
    reader = LogReader(query, access)
    with suppress(Problem):
        reader.read()
    losses = [name for name in reader.names if name != query.metric and names.is_validation_loss(name)]
    return min(losses, key=lambda name: ("loss" not in names.words(name), len(name), name), default=None)


def _read(query: LogQuery, access: Access) -> History | None:
    with suppress(Problem):
        if metric := metric_in(query, access):
            return LogReader(replace(query, metric=metric), access).read()
    return None


def _across(history: History, before: float, after: float) -> str | None:
    """`before` and `after` are the steps on the two sides of the restart."""
    points = [
        (int(step), loss)
        for each in history.attempts
        for step, loss in zip(each.steps, each.losses, strict=True)
    ]
    # The first that lies beyond the old attempt, or that goes back, is the new attempt's.
    steps = [step for step, _ in points]
    new = next(
        (n for n in range(1, len(steps)) if steps[n] > before or after <= steps[n] <= steps[n - 1]), None
    )
    if new is None or steps[new - 1] > before:
        return None
    old_point, new_point = (
        f"{loss:.4g} at {history.step_unit} {step}" for step, loss in points[new - 1 : new + 1]
    )
    return f"Validation loss (`{history.metric}`): {old_point} before the restart, and {new_point} after it."
