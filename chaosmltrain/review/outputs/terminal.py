"""A few lines for each journal. `click.echo` drops the colours when the output is piped."""

from collections.abc import Iterator, Sequence

import click

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS
from chaosmltrain.review import wording
from chaosmltrain.review.report import Forecast, Report, overall

_COLOURS = {PASS: "green", FAIL: "red", INCONCLUSIVE: "yellow"}
_MOST_PROBLEMS = 5


def render(reports: Sequence[Report]) -> str:
    if len(reports) == 1:
        return "\n".join(_report(reports[0]))
    lines: list[str] = []
    for report in reports:
        lines += _brief(report) if report.status == PASS else _report(report)
    status, reason = overall(reports)
    return "\n".join([*lines, "", f"{badge(status)} {reason}"])


def badge(status: str) -> str:
    return click.style(status.upper(), fg=_COLOURS.get(status, "magenta"), bold=True)


def _heading(report: Report) -> str:
    source = "" if report.source == report.title else click.style(f" ({report.source})", dim=True)
    return f"{badge(report.status)} {report.title}{source}"


def _brief(report: Report) -> Iterator[str]:
    yield _heading(report)
    if report.forecast:
        yield f"  {report.forecast.reason}"


def _report(report: Report) -> Iterator[str]:
    yield _heading(report)
    yield from details(report)
    if report.forecast:
        yield from _forecast(report.forecast)


def _forecast(forecast: Forecast) -> Iterator[str]:
    if not forecast.outlooks:
        yield f"  {forecast.reason}"
        return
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
