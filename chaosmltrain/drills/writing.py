"""An experiment as the text of a file, laid out for reading."""

import functools
import json
from typing import Any

import yaml

from chaosmltrain.drills.model import Experiment

# The runner chooses its parser by these, and refuses any other.
SUFFIXES = (".json", ".yaml", ".yml")
_WIDTH = 110


def as_text(experiment: Experiment, suffix: str) -> str:
    # Unprintable characters, and bytes that are not UTF-8, survive only as escapes.
    escape = not json.dumps(experiment, ensure_ascii=False).isprintable()
    if suffix == ".json":
        return _json(experiment, escape) + "\n"
    dump = functools.partial(yaml.safe_dump, sort_keys=False, allow_unicode=not escape, width=_WIDTH)
    # The user's values get a line each. Below them, an innermost list or mapping takes one line.
    head = {key: experiment[key] for key in ("title", "description", "configuration")}
    rest = {key: value for key, value in experiment.items() if key not in head}
    return f"{dump(head)}{dump(rest, default_flow_style=None)}"


def _json(value: Any, escape: bool, label: str = "", depth: int = 0) -> str:
    """What fits on a line stays on one. Within an activity, short entries share a line."""
    indent = "  " * depth
    flat = indent + label + json.dumps(value, ensure_ascii=escape)
    if len(flat) < _WIDTH or not isinstance(value, dict | list):
        return flat
    is_list = isinstance(value, list)
    entries = [("", each) for each in value] if is_list else [(f'"{key}": ', value[key]) for key in value]
    lines: list[str] = []
    for key, each in entries:
        text = _json(each, escape, key, depth + 1)
        if lines and depth > 1 and len(joined := f"{lines[-1]}, {text.lstrip()}") < _WIDTH:
            lines[-1] = joined
        else:
            lines.append(text)
    opening, closing = "[]" if is_list else "{}"
    return f"{indent}{label}{opening}\n" + ",\n".join(lines) + f"\n{indent}{closing}"
