"""A few lines for each journal. `click.echo` drops the colours when the output is piped."""

from collections.abc import Iterator, Sequence

import click

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS
from chaosmltrain.review import wording
from chaosmltrain.review.report import Forecast, Report, overall

_COLOURS = {PASS: "green", FAIL: "red", INCONCLUSIVE: "yellow"}
_MOST_PROBLEMS = 5


def render(reports: Sequence[Report]) -> str:
    several = len(reports) > 1
    lines = [line for report in reports for line in _report(report, brief=several and report.status == PASS)]
    status, reason = overall(reports)
    return "\n".join([*lines, "", f"{badge(status)} {reason}"] if several else lines)


def badge(status: str) -> str:
    return click.style(status.upper(), fg=_COLOURS.get(status, "magenta"), bold=True)


def _report(report: Report, brief: bool) -> Iterator[str]:
    source = "" if report.source == report.title else click.style(f" ({report.source})", dim=True)
    yield f"{badge(report.status)} {report.title}{source}"
    if not brief:
        yield from details(report)
    if forecast := report.forecast:
        yield from _forecast(forecast) if forecast.outlooks and not brief else [f"  {forecast.reason}"]


def _forecast(forecast: Forecast) -> Iterator[str]:
    yield from ("", click.style(forecast.reason, bold=True))
    header, rows = wording.outlook_table(forecast)
    yield from columns([header, *rows])
    yield f"  {wording.preemptions(forecast)}"
    yield from ("Inputs", *(f"  {wording.told_input(each)}" for each in forecast.inputs))
    yield from ("Assumptions", *(f"  {assumption}" for assumption in forecast.assumptions))


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """An indented table. Only the last column may hold colours."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    for row in rows:
        yield "  " + "  ".join([*map(str.ljust, row, widths), row[-1]])


def details(report: Report) -> Iterator[str]:
    cause = click.style(f"{report.cause}: ", bold=True) if report.cause else ""
    yield f"  {cause}{report.reason}"
    if report.hint:
        yield f"  What to do: {report.hint}"
    others = report.other_problems
    yield from (f"  Also: {problem.reason}" for problem in others[:_MOST_PROBLEMS])
    if len(others) > _MOST_PROBLEMS:
        yield f"  And {len(others) - _MOST_PROBLEMS} more problems; --json lists them all."
    for heading, figures in (("Cost", report.figures), ("Pace", report.pace)):
        if shown := [figure for figure in figures if figure.value is not None]:
            told = (f"{wording.NAMES[figure.key].lower()} {wording.figure_value(figure)}" for figure in shown)
            yield f"  {heading}: {', '.join(told)}"
    yield from (click.style(f"  Note: {note}", dim=True) for note in report.notes)
