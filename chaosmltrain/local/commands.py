"""Turn the user's command into a program and its arguments."""

import os
import re
import shlex
import shutil
import sysconfig
from typing import Annotated, Any

from chaosmltrain.activity.arguments import boolean, text
from chaosmltrain.activity.messages import Problem

_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?~\n]|^\s*(\w+=|exec\s|\.\s)")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$`\\]*\"")
_POLICIES = ("on-failure", "always", "never")


def _command(value: Any) -> list[str]:
    if isinstance(value, list | tuple):
        words = [text(word) for word in value]
    elif _NEEDS_SHELL.search(_QUOTED.sub("", text(value))):
        words = ["/bin/sh", "-c", value]
    else:
        # A shell in front would take the SIGTERM that is meant for the trainer.
        try:
            words = shlex.split(text(value))
        except ValueError:
            raise ValueError("a command whose quotes are closed") from None
    if not words or not words[0]:
        raise ValueError("a command, as text or as a list of words")
    return words


def _restart_policy(value: Any) -> str:
    try:
        return value if value in _POLICIES else "on-failure" if boolean(value) else "never"
    except ValueError:
        raise ValueError("one of " + ", ".join(map(repr, _POLICIES))) from None


Command = Annotated[list[str], _command]
RestartPolicy = Annotated[str, _restart_policy]


def search_path(env: dict[str, str]) -> str:
    """Our own scripts come last, so that the demo is found in an environment that was never activated."""
    return os.pathsep.join(
        [env.get("PATH") or os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")]
    )


def require_program(command: list[str], cwd: str, path: str) -> None:
    program = command[0]
    if not shutil.which(os.path.join(cwd, program) if os.sep in program else program, path=path):
        raise Problem(f"`command` cannot start: {program!r} was not found, or is not executable.")
