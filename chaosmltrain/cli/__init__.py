"""`chaos mltrain`. Every `chaos` command imports this, so a subcommand is loaded only when it is wanted."""

import io
import os
import pkgutil
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import click
from click.core import ParameterSource

EXIT_CODES = {"pass": 0, "fail": 1, "inconclusive": 3}
NO_VERDICT = 2


class _Subcommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """Each other module here holds the command of its own name."""
        return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name != "_flags")

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return pkgutil.resolve_name(f"{__name__}.{name}:{name}") if name in self.list_commands(ctx) else None

    def invoke(self, ctx: click.Context) -> Any:
        """Python and click end any error with 1, which CI would read as "the training failed"."""
        from chaosmltrain.activity.messages import Problem
        from chaosmltrain.activity.secrets import hidden

        try:
            return super().invoke(ctx)
        except (click.UsageError, click.exceptions.Exit):
            raise
        except (Problem, click.ClickException) as error:
            message = f"Error: {error}"
        except (KeyboardInterrupt, click.Abort):
            message = "Aborted!"
        except Exception:
            message = f"{traceback.format_exc()}Error: chaosmltrain crashed. This is no verdict on the job."
        click.echo(hidden(message), err=True)
        raise SystemExit(NO_VERDICT)


@click.group(cls=_Subcommands, context_settings={"color": False if os.environ.get("NO_COLOR") else None})
def mltrain() -> None:
    """Chaos drills for ML training."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Users' text need not fit the terminal's encoding.


def _start_runner(start: Callable[..., None], **options: Any) -> None:
    """Give our commands a log file only if one is named, so that they work in a read-only folder."""
    ctx = click.get_current_context()
    is_named = ctx.get_parameter_source("log_file") is not ParameterSource.DEFAULT
    if ctx.invoked_subcommand == "mltrain" and not is_named:
        options["no_log_file"] = True
    start(**options)


# The runner opens chaostoolkit.log before it calls a plugin, and has no hook between that and this import.
if _runner := getattr(sys.modules.get("chaostoolkit.commands"), "cli", None):
    _runner.callback = partial(_start_runner, _runner.callback)
