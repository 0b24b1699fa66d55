"""What the subcommands share."""

import os
import sys

import click

from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS

EXIT_CODES = {PASS: 0, FAIL: 1, INCONCLUSIVE: 3}


class Unreadable(click.ClickException):
    exit_code = 2


def say(message: str, err: bool = False) -> None:
    """Coloured on a terminal unless NO_COLOR is set, and printable in any encoding."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    printable = message.encode(encoding, "replace").decode(encoding)
    click.echo(printable, err=err, color=False if os.environ.get("NO_COLOR") else None)
