"""`chaos mltrain review`."""

import click

from chaosmltrain.cli import EXIT_CODES, NO_VERDICT
from chaosmltrain.review import DEFAULT_MARGIN
from chaosmltrain.review.loading import review_journals
from chaosmltrain.review.outputs import FORMATS, STANDARD_OUTPUT, terminal, writing
from chaosmltrain.review.report import overall


@click.command()
@click.argument("journals", metavar="JOURNAL...", nargs=-1, required=True)
@click.option("--html", metavar="FILE", help="Write a self-contained report with charts.")
@click.option("--junit", metavar="FILE", help="Write JUnit XML.")
@click.option("--markdown", metavar="FILE", help="Write Markdown for a pull request or a job summary.")
@click.option("--json", metavar="FILE", help="Write versioned JSON.")
@click.option("--baseline", metavar="OLD_JOURNAL", help="Fail if recovery costs more than in this run.")
@click.option(
    "--margin", metavar="PERCENT", help="How much worse than the baseline is allowed; 25% by default."
)
@click.option("--nodes", metavar="COUNT", help="Forecast what Spot will cost a job on this many nodes.")
@click.option("--preemption-rate", metavar="RATE", help="How often one node is preempted, as 10%/day.")
@click.option("--discount", metavar="PERCENT", help="How much less a Spot node costs than an on-demand one.")
@click.option("--node-wait", metavar="TIME", help="How long a new node takes to come; 0 with spare nodes.")
@click.option("--restart-time", metavar="TIME", help="How long a restart takes, if not as in the drill.")
@click.option("--save-time", metavar="TIME", help="How long a save pauses the job, if not as in the drill.")
@click.option("--checkpoint-interval", metavar="TIME", help="How long the job now trains between saves.")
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
