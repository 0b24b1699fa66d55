"""`chaos mltrain review`."""

import click

from chaosmltrain.cli import EXIT_CODES, NO_VERDICT, _flags
from chaosmltrain.review import DEFAULT_MARGIN
from chaosmltrain.review.loading import review_journals
from chaosmltrain.review.outputs import FORMATS, STANDARD_OUTPUT, terminal, writing
from chaosmltrain.review.report import overall


@click.command()
@click.argument("journals", metavar="JOURNAL...", nargs=-1, required=True)
@_flags.for_reports
@click.option("--baseline", metavar="OLD_JOURNAL", help="Fail if recovery costs more than in this run.")
@click.option(
    "--margin", metavar="PERCENT", help="How much worse than the baseline is allowed; 25% by default."
)
@_flags.for_a_forecast
def review(journals: tuple[str, ...], baseline: str | None, margin: str | None, **spot: str | None) -> None:
    """Turn Chaos Toolkit journals into one verdict.

    Exits 0 for a pass, 1 for a fail, 3 if nothing was shown, and 2 if a journal cannot be read. A JOURNAL
    may be a glob pattern, and a FILE may be - for standard output. A forecast needs --nodes,
    --preemption-rate and --discount, and never changes the exit code.
    """
    files = {kind: spot.pop(kind) for kind in FORMATS}
    with writing(files, [*journals, baseline]) as reports:
        if margin is not None and baseline is None:
            raise click.UsageError("--margin needs --baseline.")
        reports += review_journals(journals, baseline, DEFAULT_MARGIN if margin is None else margin, spot)
        click.echo(terminal.render(reports), err=STANDARD_OUTPUT in files.values())
    raise SystemExit(EXIT_CODES.get(overall(reports)[0], NO_VERDICT))
