"""From reports to text, with a module for each format. The others here lay out charts."""

import glob
import os
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from chaosmltrain.activity.messages import Problem
from chaosmltrain.review import File, Source
from chaosmltrain.review.report import Report

Render = Callable[[Sequence[Report]], str]

STANDARD_OUTPUT = "-"
# The module that renders each.
FORMATS = {"html": "page", "junit": "junit", "markdown": "markdown", "json": "document"}
_REPORT = re.compile(
    rb'<!doctype html>|<\?xml .*\s<testsuites|\{\s*"version": \d+,\s*"release"|## \S+ [A-Z]+:'
)
_JOURNAL_OR_EXPERIMENT = re.compile(
    rb'\A\s*\{.*"(chaoslib-version|steady_states|steady-state-hypothesis|method)"\s*:'
    rb"|^(steady-state-hypothesis|method): *(\[|\r?$)",
    re.DOTALL | re.MULTILINE,
)


@contextmanager
def writing(
    files: Mapping[str, File | None], inputs: Sequence[Source | None], own: Mapping[str, Render] | None = None
) -> Iterator[list[Report]]:
    """Empty the files at once, so that no earlier report outlives a crash, and write what the block adds.

    `own` replaces the renderers of some formats.
    """
    targets = {kind: os.fspath(file) for kind, file in files.items() if file is not None}
    patterns = [os.fspath(each) for each in inputs if targets and isinstance(each, str | os.PathLike)]
    read = {os.path.realpath(path) for each in patterns for path in (each, *glob.glob(each, recursive=True))}
    failures = {kind: _clear(kind, file, read) for kind, file in targets.items() if file != STANDARD_OUTPUT}
    if len(set(map(os.path.abspath, targets.values()))) < len(targets):
        raise Problem("Each report needs a file of its own.")
    reports: list[Report] = []
    try:
        yield reports
    finally:
        for kind in targets if reports else ():
            failures[kind] = failures.get(kind) or _write(kind, targets[kind], reports, (own or {}).get(kind))
        if any(failures.values()):
            raise Problem(" ".join(filter(None, failures.values())))


def _clear(kind: str, file: str, inputs: set[str]) -> str | None:
    if not os.path.isfile(file):
        return None
    with suppress(OSError), open(file, "rb") as stream:
        head = stream.read(1 << 16)
        # A pattern among the inputs may match an earlier report, which must still go.
        if os.path.realpath(file) in inputs and not _REPORT.match(head):
            return f"Refusing to overwrite {file}, which is an input."
        # An option that lost its FILE takes the first input instead, as in `--json *.json` or `--html *.log`.
        if _JOURNAL_OR_EXPERIMENT.search(head):
            return f"Refusing to overwrite {file}, which is a journal or an experiment."
        if kind == "html" and head.lstrip()[:1] not in b"<" and not file.endswith((".html", ".htm")):
            return f"Refusing to overwrite {file}, which is not HTML."
    # If neither works, the write fails too, and says so.
    with suppress(OSError):
        os.truncate(file, 0) if os.access(file, os.W_OK) else os.unlink(file)
    return None


def _write(kind: str, file: str, reports: Sequence[Report], render: Render | None) -> str | None:
    try:
        content = (render or pkgutil.resolve_name(f"{__name__}.{FORMATS[kind]}:render"))(reports)
        if file == STANDARD_OUTPUT:
            print(content, end="", flush=True)
        else:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Path(file).write_text(content, encoding="utf-8")
    except Exception as error:  # A bug in one format must not cost the others.
        return f"Cannot write {file!r}: {getattr(error, 'strerror', None) or repr(error)}."
    return None
