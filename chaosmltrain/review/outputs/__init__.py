"""From reports to text, with a module for each format. The others here lay out charts."""

import os
import pkgutil
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from chaosmltrain.activity.errors import Problem
from chaosmltrain.review import File
from chaosmltrain.review.report import Report

STANDARD_OUTPUT = "-"
# The module that renders each.
FORMATS = {"html": "page", "junit": "junit", "markdown": "markdown", "json": "document"}
_INPUT = re.compile(
    rb'\s*\{.*"(chaoslib-version|steady_states|steady-state-hypothesis|method)"\s*:', re.DOTALL
)


def check_targets(files: Mapping[str, File | None]) -> None:
    """`--json *.json` would otherwise overwrite the first journal."""
    targets = [os.fspath(file) for file in files.values() if file is not None]
    if len(set(map(os.path.abspath, targets))) < len(targets):
        raise Problem("Each report needs a file of its own.")
    for target in filter(os.path.isfile, targets):
        if os.access(target, os.R_OK):
            with open(target, "rb") as file:
                if _INPUT.match(file.read(1 << 16)):
                    raise Problem(f"Refusing to overwrite {target}, which is a journal or an experiment.")


def write_reports(reports: Sequence[Report], files: Mapping[str, File | None]) -> None:
    """One file that cannot be written does not cost the others."""
    failures = []
    for kind, file in files.items():
        if file is None:
            continue
        content = pkgutil.resolve_name(f"{__name__}.{FORMATS[kind]}:render")(reports)
        try:
            if file == STANDARD_OUTPUT:
                sys.stdout.write(content)
            else:
                Path(file).parent.mkdir(parents=True, exist_ok=True)
                Path(file).write_text(content, encoding="utf-8")
        except OSError as error:
            failures.append(f"Cannot write {os.fspath(file)!r}: {error.strerror}.")
    if failures:
        raise Problem(" ".join(failures))
