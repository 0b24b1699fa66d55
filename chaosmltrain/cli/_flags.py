"""The options that several commands share."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import click

from chaosmltrain.activity.messages import Problem

_Command = Callable[..., None]

# By an experiment's variable: its flag, and what it is.
VARIABLES = {
    "command": ("--command", "The training command"),
    "checkpoints": ("--checkpoints", "The folder or URL in which the job saves"),
    "log": ("--log", "The file, folder, glob or URL that holds the loss"),
    "metric": ("--metric", "The name of the training loss"),
    "pattern": ("--pattern", "A regular expression with the groups `step` and `loss`, for printed lines"),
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
_REPORTS = {
    "--html FILE": "Write a self-contained report with charts.",
    "--junit FILE": "Write JUnit XML.",
    "--markdown FILE": "Write Markdown for a pull request or a job summary.",
    "--json FILE": "Write versioned JSON.",
}
_SPOT = {
    "--nodes COUNT": "Forecast what Spot will cost a job on this many nodes.",
    "--preemption-rate RATE": "How often one node is preempted, as 10%/day.",
    "--discount PERCENT": "How much less a Spot node costs than an on-demand one.",
    "--node-wait TIME": "How long a new node takes to come; 0 with spare nodes.",
    "--restart-time TIME": "How long a restart takes, if not as in the drill.",
    "--save-time TIME": "How long a save pauses the job, if not as in the drill.",
    "--checkpoint-interval TIME": "How long the job now trains between saves.",
}


def _together(options: Iterable[Callable[[_Command], _Command]]) -> Callable[[_Command], _Command]:
    in_order = list(options)

    def decorate(command: _Command) -> _Command:
        for option in reversed(in_order):
            command = option(command)
        return command

    return decorate


def _from(table: Mapping[str, str]) -> Callable[[_Command], _Command]:
    return _together(click.option(key.split()[0], metavar=key.split()[1], help=table[key]) for key in table)


for_reports, for_a_forecast = _from(_REPORTS), _from(_SPOT)


def for_variables(but: str = "") -> Callable[[_Command], _Command]:
    named = (
        click.option(flag, name, help=f"{what}.") for name, (flag, what) in VARIABLES.items() if name != but
    )
    other = click.option(
        "--var", "variables", multiple=True, metavar="NAME=VALUE", help="Any other variable."
    )
    return _together([*named, other])


def flag_of(variable: str) -> tuple[str, str]:
    return VARIABLES.get(_flag_variable(variable), (f"--var {variable}=...", variable))


def _flag_variable(name: str) -> str:
    """One flag serves Dataproc's `cluster` and chaosgcp's name for a GKE one."""
    return "cluster" if name == "gcp_gke_cluster_name" else name


def values(
    flags: Mapping[str, str | None], variables: Iterable[str], declared: Mapping[str, Any]
) -> dict[str, str]:
    names = {_flag_variable(name): name for name in declared}
    found = {names.get(name, name): value for name, value in flags.items() if value is not None}
    for variable in variables:
        name, equals, found[name] = variable.partition("=")
        if not equals:
            raise Problem(f"--var takes NAME=VALUE, not {variable!r}.")
    if unknown := [name for name in found if name not in declared]:
        raise Problem(f"This scenario has no variable {unknown[0]!r}; it has {', '.join(declared)}.")
    return found
