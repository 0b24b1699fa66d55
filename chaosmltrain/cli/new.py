"""`chaos mltrain new`."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from chaosmltrain.activity.messages import Problem
from chaosmltrain.drills import TARGETS, templates
from chaosmltrain.drills.model import build
from chaosmltrain.drills.writing import SUFFIXES, as_text

# By variable: its flag, and what it is.
_FLAGS = {
    "command": ("--command", "The training command"),
    "checkpoints": ("--checkpoints", "The folder or URL in which the job saves"),
    "log": ("--log", "The file, folder, glob or URL that holds the loss"),
    "metric": ("--metric", "The name of the training loss"),
    "workload": ("--workload", "The workload, as KIND/NAME"),
    "ns": ("--ns", "Its namespace"),
    "gcp_project_id": ("--project", "The Google Cloud project"),
    "gcp_region": ("--region", "The region"),
    "gcp_zone": ("--zone", "The zone"),
    "cluster": ("--cluster", "The GKE or Dataproc cluster"),
    "node_pool": ("--node-pool", "The GKE node pool"),
    "job": ("--job", "The id of the Dataproc job"),
    "instances": ("--instances", "The VMs to hit, with commas between them"),
    "group": ("--group", "The managed instance group"),
    "timeout": ("--timeout", "The limit of each wait"),
}


def _with_flags(command: Callable[..., None]) -> Callable[..., None]:
    for variable, (flag, meaning) in reversed(_FLAGS.items()):
        command = click.option(flag, variable, help=f"{meaning}.")(command)
    return command


@click.command()
@click.argument("platform", required=False, type=click.Choice(list(TARGETS)))
@click.option("--scenario", help="Which of the platform's experiments to start from; see --list.")
@click.option("--list", "listing", is_flag=True, help="List the scenarios.")
@_with_flags
@click.option("--var", "variables", multiple=True, metavar="NAME=VALUE", help="Any other variable.")
@click.option(
    "-o",
    "--output",
    default="experiment.json",
    help="The file to write, as JSON or YAML by its suffix; experiment.json by default.",
    type=click.Path(path_type=Path, dir_okay=False),
)
@click.option("--force", is_flag=True, help="Overwrite the output file.")
def new(
    platform: str | None,
    scenario: str | None,
    listing: bool,
    variables: tuple[str, ...],
    output: Path,
    force: bool,
    **flags: str | None,
) -> None:
    """Write an experiment that is ready to run. On a terminal, ask for what is missing."""
    if listing:
        _list([platform] if platform else list(TARGETS))
        return
    if output.suffix not in SUFFIXES:
        raise click.UsageError(f"`chaos run` would refuse {output}: end its name in {', '.join(SUFFIXES)}.")
    if output.exists() and not force:
        raise click.UsageError(f"{output} exists: give another --output, or --force.")
    platform = platform or _ask("PLATFORM", "Where the job runs", list(TARGETS))
    target, names = TARGETS[platform], list(TARGETS[platform].scenarios)
    if scenario and scenario not in names:
        raise click.UsageError(f"{platform} has no scenario {scenario!r}; it has {', '.join(names)}.")
    standard = build(target, target.scenarios[scenario or names[0]])
    try:
        given = _values(flags, variables, standard["configuration"])
        for name in templates.missing(target, standard, given):
            given[name] = _ask(*_FLAGS.get(_flag_variable(name), (f"--var {name}=...", name)))
        experiment = templates.filled(standard, given)
        output.write_text(as_text(experiment, output.suffix), encoding="utf-8")
    except Problem as error:
        raise click.UsageError(str(error)) from None
    except OSError as error:
        raise click.UsageError(f"Cannot write {output}: {error.strerror}.") from None
    click.echo(f"Wrote {output}: {experiment['title']}.")
    click.echo(f"Run it with: chaos run {shlex.quote(str(output))}")
    if others := [name for name in standard["configuration"] if name not in experiment["configuration"]]:
        click.echo(f"To set any of these, give --var to `new`, not to `chaos run`: {', '.join(others)}.")


def _list(platforms: list[str]) -> None:
    for platform in platforms:
        for row, (name, scenario) in enumerate(TARGETS[platform].scenarios.items()):
            click.echo(f"{platform:<11} {name:<28} {scenario.title}{'' if row else ' (default)'}")


def _flag_variable(name: str) -> str:
    """One flag serves Dataproc's `cluster` and chaosgcp's name for a GKE one."""
    return "cluster" if name == "gcp_gke_cluster_name" else name


def _values(
    flags: dict[str, str | None], variables: tuple[str, ...], declared: dict[str, Any]
) -> dict[str, str]:
    names = {_flag_variable(name): name for name in declared}
    values = {names.get(name, name): value for name, value in flags.items() if value is not None}
    for variable in variables:
        name, equals, values[name] = variable.partition("=")
        if not equals:
            raise Problem(f"--var takes NAME=VALUE, not {variable!r}.")
    if unknown := [name for name in values if name not in declared]:
        raise Problem(f"This scenario has no variable {unknown[0]!r}; it has {', '.join(declared)}.")
    return values


def _ask(flag: str, question: str, choices: list[str] | None = None) -> str:
    if not sys.stdin.isatty():
        raise click.UsageError(f"{flag} is needed: {question[0].lower()}{question[1:]}.")
    return str(click.prompt(question, type=click.Choice(choices) if choices else str))
