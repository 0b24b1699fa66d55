"""The shipped experiments, as templates whose variables are filled in."""

import inspect
import json
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from chaoslib import substitute

from chaosmltrain.activity.arguments import convert_arguments, with_nested_variables
from chaosmltrain.activity.errors import Problem

Experiment = dict[str, Any]

_FOLDER = Path(__file__).parents[1] / "_experiments"


class Platform(NamedTuple):
    usual_scenario: str
    # What a scenario cannot do without, as far as it declares them. "a|b" asks for either.
    needed: tuple[str, ...]


_PLACE = ("gcp_project_id", "gcp_region|gcp_zone")
PLATFORMS = {
    "local": Platform("own-trainer", ("command", "checkpoints")),
    "kubernetes": Platform("drain", ("workload", "ns", "checkpoints", "gremlin_team_id")),
    "gke": Platform("drain", (*_PLACE, "gcp_gke_cluster_name", "node_pool", "workload", "ns", "checkpoints")),
    "dataproc": Platform("graceful-decommission", (*_PLACE, "cluster", "job", "checkpoints")),
    "compute": Platform(
        "parameter-server-loss", (*_PLACE, "instances", "group", "log", "checkpoints", "export", "backup")
    ),
}


def scenarios(platform: str) -> list[str]:
    return sorted(path.stem for path in (_FOLDER / platform).glob("*.json"))


def load(platform: str, scenario: str | None) -> Experiment:
    scenario = scenario or PLATFORMS[platform].usual_scenario
    if scenario not in scenarios(platform):
        raise Problem(f"{platform} has no scenario {scenario!r}; it has {', '.join(scenarios(platform))}.")
    experiment: Experiment = json.loads((_FOLDER / platform / f"{scenario}.json").read_bytes())
    return experiment


def fill(experiment: Experiment, values: dict[str, str]) -> None:
    declared = experiment["configuration"]
    if unknown := [name for name in values if name not in declared]:
        raise Problem(f"This scenario has no variable {unknown[0]!r}; it has {', '.join(declared)}.")
    declared.update(values)


def missing(platform: str, experiment: Experiment, given: dict[str, str]) -> list[str]:
    """A default does not count: it names the demo's job, not the user's."""
    declared = experiment["configuration"]
    choices = ([name for name in need.split("|") if name in declared] for need in PLATFORMS[platform].needed)
    return [names[0] for names in choices if names and not any(map(given.get, names))]


def check_arguments(experiment: Experiment) -> None:
    """The runner checks only the names of arguments, so a bad value would show in mid-drill."""
    variables = experiment.get("configuration", {})
    for provider in _providers(experiment):
        if provider.get("module", "").startswith("chaosmltrain.") and "func" in provider:
            function = pkgutil.resolve_name(f"{provider['module']}:{provider['func']}")
            given = substitute(provider.get("arguments", {}), variables, {})
            expanded = with_nested_variables(given, variables)
            convert_arguments(inspect.signature(function), **{name: expanded[name] for name in given})


def _providers(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield from [node["provider"]] if "provider" in node else []
        node = list(node.values())
    for child in node if isinstance(node, list) else []:
        yield from _providers(child)
