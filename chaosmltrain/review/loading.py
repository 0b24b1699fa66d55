"""Find journals, and read each into a report. One that cannot be read gets a report that says why."""

import glob
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import mapping, to_json
from chaosmltrain.review import Source
from chaosmltrain.review.building import build_report
from chaosmltrain.review.journal import parse
from chaosmltrain.review.redaction import Redactor, printable, secrets_in
from chaosmltrain.review.report import UNREADABLE, Report

MAX_BYTES = 1 << 30


def expand(source: Source) -> Iterator[Source]:
    """A pattern's matches. One that matches nothing stays, to be reported."""
    if isinstance(source, Mapping) or os.path.lexists(source):
        yield source
    else:
        pattern = os.fspath(source)
        yield from sorted(glob.glob(pattern, recursive=True)) or [pattern]


def load_report(source: Source) -> Report:
    name = "journal" if isinstance(source, Mapping) else printable(os.fspath(source))
    try:
        content = to_json(source) if isinstance(source, Mapping) else read_json(os.fspath(source))
        redactor = Redactor(secrets_in(mapping(content).get("experiment")))
        journal = parse(redactor.clean(content))
    except Problem as problem:
        return Report(name, name, UNREADABLE, f"{name} {problem}")
    except RecursionError:
        return Report(name, name, UNREADABLE, f"{name} is nested too deeply to be a journal.")
    return build_report(name, journal)


def read_json(path: str) -> Any:
    """Raises `Problem`, with a reason that completes "This file ..."."""
    try:
        with open(path, "rb") as file:
            data = b"" if os.fstat(file.fileno()).st_size > MAX_BYTES else file.read(MAX_BYTES)
            too_large = bool(file.read(1))
    except FileNotFoundError:
        if glob.escape(path) != path:
            raise Problem("matches no file.") from None
        raise Problem(
            "does not exist. A runner that is killed, or that crashes, writes no journal."
        ) from None
    except IsADirectoryError:
        raise Problem("is a folder: give the journals in it, as FOLDER/*.json.") from None
    except OSError as error:
        raise Problem(f"cannot be read: {error.strerror}.") from None
    if too_large:
        raise Problem(f"is over the limit of {MAX_BYTES >> 30} GiB for a journal.")
    if not data.strip():
        raise Problem("is empty.")
    try:
        # The runner writes NaN bare, and text in the encoding of its locale.
        return json.loads(data.decode(json.detect_encoding(data), "replace"), parse_constant=lambda _: None)
    except ValueError as error:
        if b'"chaoslib-version"' in data[:200]:
            raise Problem(
                f"is cut short or damaged ({error}). The runner leaves it so when it is killed while "
                "writing, or when an activity returns something that is not JSON."
            ) from None
        if path.endswith((".yaml", ".yml")):
            raise Problem("is not a journal, which is JSON: give the one that `chaos run` wrote.") from None
        raise Problem(f"is not JSON ({error}).") from None
