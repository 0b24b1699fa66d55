"""`chaos mltrain drill`."""

import sys
from functools import partial
from typing import Any

import click

from chaosmltrain.cli import EXIT_CODES, _flags
from chaosmltrain.review.outputs import FORMATS, STANDARD_OUTPUT, writing


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--scenario",
    "scenarios",
    multiple=True,
    metavar="NAME",
    help="Play only these; +NAME adds one to the usual.",
)
@click.option(
    "--grace-period", metavar="TIME", help="From the warning to the kill; 15s by default, as on GKE."
)
@click.option(
    "--restart",
    type=click.Choice(["on-failure", "always"]),
    help="When your scheduler relaunches the command.",
)
@click.option(
    "--untraced", is_flag=True, help="Do not watch which files the command writes. It needs --checkpoints."
)
@_flags.for_variables(but="command")
@click.option("--yes", is_flag=True, help="On a cluster, strike without asking.")
@click.option("--dry-run", is_flag=True, help="On a cluster, stop after the plan.")
@_flags.for_reports
@_flags.for_a_forecast
def drill(
    command: tuple[str, ...],
    scenarios: tuple[str, ...],
    variables: tuple[str, ...],
    untraced: bool,
    yes: bool,
    dry_run: bool,
    **given: Any,
) -> None:
    """Preempt a training job in several ways, and say whether it is safe on Spot.

    A COMMAND runs here. Its loss and its checkpoints are found, and your files are put back afterwards. Its
    scenarios are kill, second, warning and mid-save, and on request damaged-checkpoint. For a job that runs
    elsewhere, name it with --workload, --node-pool, --job, --instances or --group. Exits 0 for a pass, 1
    for a fail, 3 if too little was shown, and 2 for wrong usage.
    """
    # `chaos mltrain --help` loads this module, and need not wait for NumPy.
    from chaosmltrain.drilling import request
    from chaosmltrain.drilling.outputs import Outputs
    from chaosmltrain.review.spot.terms import parse_terms

    files = {kind: given.pop(kind) for kind in FORMATS}
    flags = {name: given.pop(name, None) for name in (*_flags.VARIABLES, "grace_period", "restart")}
    with writing(files, command, {"json": lambda reports: outputs.as_json()}) as reports:
        terms = parse_terms(given)
        asked = request.of(command, {name for name in flags if flags[name]}, scenarios)
        values = _flags.values(flags, variables, asked.declared)
        if lacking := asked.missing(values):
            raise click.UsageError(
                f"{', '.join(_flags.flag_of(name)[0] for name in lacking)} must be given too."
            )
        if command and dry_run:
            raise click.UsageError(
                "--dry-run is for a job on a cluster: a COMMAND has no plan until it has run."
            )
        outputs = Outputs(
            request.carry_out(asked, values, not untraced, partial(_is_accepted, yes, dry_run)), terms
        )
        reports.append(outputs.report)
        click.echo(err=True)
        click.echo(outputs.as_text(), err=STANDARD_OUTPUT in files.values())
    raise SystemExit(EXIT_CODES[outputs.report.status])


def _is_accepted(yes: bool, dry_run: bool) -> bool:
    if not (yes or dry_run or sys.stdin.isatty()):
        raise click.UsageError("There is no terminal to ask on: give --yes to strike, or --dry-run.")
    return not dry_run and (yes or click.confirm("Strike?", err=True))
