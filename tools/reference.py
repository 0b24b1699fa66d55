"""Print docs/reference.md, from the code's signatures and docstrings. `make docs` saves it."""

import importlib
import inspect
import json

import click

from chaosmltrain.activity.discovery import activity_modules
from chaosmltrain.cli import mltrain
from chaosmltrain.faults.injection import Injection

INTRODUCTION = """\
# Reference

Generated from the code by `make docs`.

- Durations are seconds, or text such as `"90s"`, `"15m"` or `"1h"`. Numbers and booleans may be text, and
  empty text leaves an optional argument unset.
- A path that starts with `run://` lies in the run's own folder, which is new each time.
- Every result has a `reason`. A probe's also has a `status`: `pass`, `fail` or `inconclusive`.
- A configuration value may use others, as in `"k8s://${{ns}}/${{workload}}"`.
- The usual tolerance is `["pass"]`. The text `pass`, which `chaos init` writes, and `true` mean the same.
- Activities also take the runner's `configuration` and `secrets`, which are left out below.

Every fault also takes these, shown as `...`, and returns `hit`, `dry_run` and `fault`, its number in the run:

| Argument | Default | Meaning |
|---|---|---|
{shared}
"""
SHARED = {
    "log": "More logs in which to mark the fault's place, besides those that the run has probed",
    "checkpoint": "Refuse to start unless this path holds a complete checkpoint",
    "max_checkpoint_age": "Refuse if that checkpoint is older",
    "during_save": "Strike [while a save is under way](bad-timing.md) there; returns `save` and `in_save`",
    "save_timeout": "The longest wait for that save",
    "allow_unconfirmed": "Let the run pass although [nothing shows that the fault hit](safety.md)",
    "dry_run": "Return the plan, and change nothing",
}
OTHER_MODULES = ["chaosmltrain.tolerances", "chaosmltrain", "chaosmltrain.review"]
FROM_THE_RUNNER = ("configuration", "secrets", "value")


def shared_rows() -> str:
    parameters = list(inspect.signature(Injection).parameters.values())[2:]
    return "\n".join(f"| `{each.name}` | {each.default} | {SHARED[each.name]} |" for each in parameters)


def signature(function) -> str:
    words, parameters = [], inspect.signature(function).parameters
    is_fault = SHARED.keys() <= parameters.keys()
    for parameter in parameters.values():
        if parameter.name in FROM_THE_RUNNER or (is_fault and parameter.name in SHARED):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        if parameter.kind is parameter.VAR_POSITIONAL:
            words.append(f"*{parameter.name}")
            continue
        default = json.dumps(parameter.default) if isinstance(parameter.default, str) else parameter.default
        words.append(parameter.name + ("" if default is parameter.empty else f"={default}"))
    words += ["..."] * is_fault
    lines = [f"{function.__name__}("]
    for word in words:
        if len(lines[-1]) + len(word) > 100:
            lines.append("    ")
        lines[-1] += f"{word}, "
    return "\n".join(line.rstrip() for line in lines).removesuffix(",") + ")"


def module_section(name: str) -> str:
    module = importlib.import_module(name)
    parts = [f"## {name}", inspect.getdoc(module)]
    for public in sorted(getattr(module, "__all__", [])):
        if inspect.isfunction(member := getattr(module, public)):
            parts += [f"### {public}", f"```text\n{signature(member)}\n```", inspect.getdoc(member)]
    return "\n\n".join(parts)


def command_section(name: str) -> str:
    command = mltrain.get_command(click.Context(mltrain), name)
    arguments = [each.human_readable_name for each in command.params if isinstance(each, click.Argument)]
    rows = [
        f"| `{', '.join(option.opts)}` | {option.help} |"
        for option in command.params
        if isinstance(option, click.Option)
    ]
    text = inspect.cleandoc(command.help).replace("\b\n", "")
    table = "\n".join(["| Option | Meaning |", "|---|---|", *rows])
    return f"### {' '.join(['chaos mltrain', name, *arguments])}\n\n{text}" + (f"\n\n{table}" if rows else "")


def page() -> str:
    modules = [module_section(name) for name in [*activity_modules(), *OTHER_MODULES]]
    commands = [command_section(name) for name in mltrain.list_commands(click.Context(mltrain))]
    return (
        "\n\n".join(
            [INTRODUCTION.format(shared=shared_rows()).strip(), *modules, "## Command line", *commands]
        )
        + "\n"
    )


if __name__ == "__main__":
    print(page(), end="")
