"""Describe the activities in a form that `chaos init` can prompt for."""

import importlib
import inspect
from pathlib import Path
from typing import Any

from chaoslib.discovery.discover import discover_activities, initialize_discovery_result

_KINDS = {"actions": "action", "probes": "probe"}
_TOLERANCE_NOTE = "\n\nThe tolerance to give it is `pass`."


def activity_modules() -> dict[str, str]:
    """Each module of activities, and whether it holds actions or probes."""
    files = sorted(Path(__file__).parents[1].glob("*/*.py"))
    return {f"chaosmltrain.{f.parent.name}.{f.stem}": _KINDS[f.stem] for f in files if f.stem in _KINDS}


def describe_extension(version: str) -> dict[str, Any]:
    discovery: dict[str, Any] = initialize_discovery_result("chaostoolkit-mltrain", version, "mltrain")
    for module, kind in activity_modules().items():
        for entry in discover_activities(module, kind):
            function = getattr(importlib.import_module(module), entry["name"])
            entry["arguments"] = [_describe(p) for p in inspect.signature(function).parameters.values()]
            entry["return_type"] = "mapping"
            entry["doc"] += _TOLERANCE_NOTE if kind == "probe" else ""
            discovery["activities"].append(entry)
    return discovery


def _describe(parameter: inspect.Parameter) -> dict[str, Any]:
    # The runner calls our types "object", on which `chaos init` crashes. Every argument also takes text.
    if parameter.name in ("configuration", "secrets"):
        return {"name": parameter.name, "type": "mapping", "default": None}
    described = {"name": parameter.name, "type": "boolean" if parameter.annotation is bool else "string"}
    default = parameter.default
    if default is inspect.Parameter.empty:
        return described
    if isinstance(default, tuple):
        default = ",".join(default)
    return {**described, "default": default if default is None or isinstance(default, bool) else str(default)}
