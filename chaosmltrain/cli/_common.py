"""What the subcommands share."""

import os
import sys
from typing import NoReturn

import click

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS
from chaosmltrain.cli import NO_VERDICT


def exit_with(status: str) -> NoReturn:
    raise SystemExit({PASS: 0, FAIL: 1, INCONCLUSIVE: 3}.get(status, NO_VERDICT))


def say(message: str, err: bool = False) -> None:
    """Coloured on a terminal unless NO_COLOR is set, and printable in any encoding."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    printable = message.encode(encoding, "replace").decode(encoding)
    click.echo(printable, err=err, color=False if os.environ.get("NO_COLOR") else None)
