"""A few lines for each journal. `click.echo` drops the colours when the output is piped."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

import click

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS
from chaosmltrain.evidence.parts import UNKNOWN, Parts
from chaosmltrain.review import wording
from chaosmltrain.review.report import Forecast, Report, overall
from chaosmltrain.review.table import seen

_COLOURS = {PASS: "green", FAIL: "red", INCONCLUSIVE: "yellow"}
_MOST_PROBLEMS = 5
_NARROWEST, _WIDEST = 60, 100


def render(reports: Sequence[Report]) -> str:
    several = len(reports) > 1
    lines = [line for report in reports for line in _report(report, brief=several and report.status == PASS)]
    status, reason = overall(reports)
    return joined([*lines, "", f"{badge(status)} {reason}"] if several else lines)


def joined(lines: Sequence[str]) -> str:
    """With one empty line between blocks, and none at the end."""
    return re.sub("\n{3,}", "\n\n", "\n".join(lines)).rstrip()


def badge(status: str) -> str:
    return click.style(status.upper(), fg=_COLOURS.get(status, "magenta"), bold=True)


def _report(report: Report, brief: bool) -> Iterator[str]:
    source = "" if report.source == report.title else click.style(f" ({report.source})", dim=True)
    yield f"{badge(report.status)} {report.title}{source}"
    if brief:
        yield from (*prose(seen(report.parts)), *prose(wording.unseen(report)))
    else:
        yield from details(report)
    if forecast := report.forecast:
        yield from forecast_lines(forecast) if forecast.outlooks and not brief else [f"  {forecast.reason}"]


def forecast_lines(forecast: Forecast) -> Iterator[str]:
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


def table(parts: Parts) -> Iterator[str]:
    return rows(
        [(name, wording.state(part), wording.tone(part), part.evidence) for name, part in parts.items()]
    )


def rows(cells: Sequence[tuple[str, str, str, str]]) -> Iterator[str]:
    """Each has a name, a word, the status whose colour those take, and a sentence."""
    names, words = (max(len(row[column]) for row in cells) for column in (0, 1))
    for name, word, status, sentence in cells:
        head = f"  {name:{names}}  {word:{max(words, len(UNKNOWN))}}  "
        first, *more = prose(sentence, len(head), _WIDEST) or [""]
        yield click.style(head, fg=_COLOURS.get(status)) + first.lstrip()
        yield from more


def prose(words: str, indent: int = 2, piped_width: int = sys.maxsize) -> list[str]:
    """Wrapped to the terminal. In a file a sentence stays on one line, where it can be searched for."""
    columns = shutil.get_terminal_size((0, 0)).columns
    width = min(max(columns, _NARROWEST), _WIDEST) if columns else piped_width
    lines = textwrap.wrap(words, width - indent, break_long_words=False, break_on_hyphens=False)
    return [" " * indent + line for line in lines]


def details(report: Report) -> Iterator[str]:
    cause = click.style(f"{report.cause}: ", bold=True) if report.cause else ""
    if report.parts:
        first, rest = wording.headline(report)
        yield from (*prose(cause + first), *prose(rest), "", *table(report.parts), "")
    else:
        yield from prose(cause + report.reason)
    if report.hint:
        yield from prose(f"What to do: {report.hint}")
    others = report.other_problems
    yield from (line for problem in others[:_MOST_PROBLEMS] for line in prose(f"Also: {problem.reason}"))
    if len(others) > _MOST_PROBLEMS:
        yield f"  And {len(others) - _MOST_PROBLEMS} more problems; --json lists them all."
    for heading, figures in (("Cost", report.figures), ("Pace", report.pace)):
        if shown := [figure for figure in figures if figure.value is not None]:
            told = (f"{wording.NAMES[figure.key].lower()} {wording.figure_value(figure)}" for figure in shown)
            yield from prose(f"{heading}: {', '.join(told)}")
    yield from (click.style(f"  Note: {note}", dim=True) for note in report.notes)
