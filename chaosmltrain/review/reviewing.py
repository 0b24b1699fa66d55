"""One review, from its arguments to its reports. The command and the Python function both call this."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from chaosmltrain.activity.errors import Problem
from chaosmltrain.review import Source
from chaosmltrain.review.baseline import as_baseline, compare
from chaosmltrain.review.loading import expand, load_report
from chaosmltrain.review.report import UNREADABLE, Report
from chaosmltrain.review.shares import parse_share
from chaosmltrain.review.spot.forecast import forecast
from chaosmltrain.review.spot.terms import parse_terms


def review_journals(
    journals: Sequence[Source], baseline: Source | None, margin: float | str, spot: Mapping[str, Any]
) -> list[Report]:
    if not journals:
        raise Problem("Give at least one journal.")
    share, terms = parse_share("--margin", margin), parse_terms(spot)
    reports = [load_report(source) for pattern in journals for source in expand(pattern)]
    if baseline is not None:
        old = as_baseline(load_report(baseline))
        reports = [*reports, old] if old.status == UNREADABLE else [compare(r, old, share) for r in reports]
    if terms:
        reports = [replace(report, forecast=forecast(report, terms)) for report in reports]
    return reports
