"""The review as versioned JSON. Keys may be added within a version, never removed or changed."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from chaosmltrain import __version__
from chaosmltrain.activity.results import to_json
from chaosmltrain.review.journal import Json
from chaosmltrain.review.report import Forecast, Report, overall
from chaosmltrain.review.wording import FIGURES, OUTLOOKS

VERSION = 1


def document(reports: Sequence[Report]) -> Json:
    status, reason = overall(reports)
    head = {"version": VERSION, "release": __version__, "status": status, "reason": reason}
    return {**head, "journals": [_journal(report) for report in reports]}


def render(reports: Sequence[Report]) -> str:
    return json.dumps(document(reports), indent=2, allow_nan=False) + "\n"


def _journal(report: Report) -> Json:
    started = None if report.started is None else datetime.fromtimestamp(report.started, UTC).isoformat()
    return {
        **_pick(report, "source", "title", "status", "reason", "cause", "hint"),
        "parts": to_json(report.parts),
        "started": started,
        "duration_seconds": report.seconds,
        "problems": to_json(report.problems),
        "notes": list(report.notes),
        "figures": {key: report.figure(key) for key in FIGURES},
        "pace": {figure.key: figure.value for figure in report.pace} or None,
        "baseline": {f.key: f.baseline for f in report.figures if f.baseline is not None} or None,
        "checks": [_pick(check, "name", "phase", "status", "reason", "hint") for check in report.checks],
        "faults": [_pick(fault, "action", "reason", "landed", "confirmed") for fault in report.faults],
        "changes": [_pick(change, "description", "undone", "detail") for change in report.changes],
        "forecast": report.forecast and of_forecast(report.forecast),
    }


def of_forecast(forecast: Forecast) -> Json:
    outlooks = {name: to_json(outlook) for name, outlook in forecast.outlooks.items()}
    return {
        **_pick(forecast, "spot_pays", "reason"),
        "missing": list(forecast.missing),
        **{name: outlooks.get(name) for name in OUTLOOKS},
        **_pick(forecast, "seconds_between_preemptions", "break_even_preemptions_per_node_day"),
        "inputs": {each.key: _pick(each, "value", "source", "detail") for each in forecast.inputs},
        "assumptions": list(forecast.assumptions),
    }


def _pick(record: Any, *names: str) -> Json:
    return {name: getattr(record, name) for name in names}
