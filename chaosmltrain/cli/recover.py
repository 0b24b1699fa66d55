"""`chaos mltrain recover`."""

from collections.abc import Sequence
from pathlib import Path

import click
from chaoslib import convert_vars, merge_vars
from chaoslib.configuration import load_configuration
from chaoslib.loader import load_experiment
from chaoslib.secret import load_secrets

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem
from chaosmltrain.cli import NO_VERDICT
from chaosmltrain.runs.ledger import ledger_root
from chaosmltrain.runs.undo import Recovered, recover_runs


@click.command()
@click.argument("experiment", required=False, type=click.Path(exists=True, dir_okay=False))
@click.option("--var", multiple=True, help="A variable of the experiment, as for `chaos run`.")
@click.option("--var-file", multiple=True, type=click.Path(exists=True), help="A file of them.")
@click.option("--ledger-dir", type=click.Path(exists=True, file_okay=False), help="Where the ledgers are.")
@click.option("--dry-run", is_flag=True, help="List what would be undone.")
def recover(
    experiment: str | None, ledger_dir: str | None, dry_run: bool, **variables: Sequence[str]
) -> None:
    """Undo what killed runs left behind, with the credentials of EXPERIMENT.

    Live runs are skipped. Exits 1 if a change could not be undone, and 2 if a ledger is damaged.
    """
    access = _access(experiment, **variables) if experiment else Access()
    root = Path(ledger_dir) if ledger_dir else ledger_root(access)
    found = []
    for run in recover_runs(root, access, dry_run):
        found.append(run)
        _report(run, dry_run)
    if not any(run.changes or run.state != "read" for run in found):
        click.echo(f"Nothing to recover in {root}.")
    if not dry_run and any(not change.undone for run in found for change in run.changes):
        raise SystemExit(1)
    if any(run.state == "damaged" for run in found):
        raise SystemExit(NO_VERDICT)


def _access(experiment: str, var: Sequence[str], var_file: Sequence[str]) -> Access:
    try:
        loaded = load_experiment(experiment)
        configuration_vars, secret_vars = merge_vars(convert_vars(list(var)), list(var_file))
        configuration = load_configuration(loaded.get("configuration", {}), configuration_vars)
        groups = load_secrets(loaded.get("secrets", {}), configuration, secret_vars)
    except Exception as error:  # The loaders raise whatever their parsers and secret stores do.
        raise Problem(f"Cannot load {experiment}: {error}") from None
    return Access(configuration, {key: value for group in groups.values() for key, value in group.items()})


def _report(run: Recovered, dry_run: bool) -> None:
    if run.state == "live":
        click.echo(f"{run.run_id}: still running, skipped.")
    elif run.state == "damaged":
        click.echo(f"{run.run_id}: {run.problem}")
    for change in reversed(run.changes):
        outcome = "would undo" if dry_run else "undone" if change.undone else "NOT undone"
        detail = None if dry_run else change.error or change.note
        click.echo(f"{run.run_id}: {outcome}: {change.description}" + (f" ({detail})" if detail else ""))
