"""The line that tells what the drill is doing. It goes to standard error."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

from chaosmltrain.activity.messages import time_span
from chaosmltrain.activity.redaction import printable
from chaosmltrain.activity.secrets import hidden
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.runs.current import current_run

_TERMINAL_SECONDS, _FILE_SECONDS = 0.25, 30
_ERASE = "\r\x1b[K"


class Live:
    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._stage, self._ends = "", 0.0
        self._lock = threading.Lock()

    def begin(self, stage: str, seconds_left: float | None = None) -> None:
        """`seconds_left` is a guess for the whole drill."""
        self._stage, self._ends = stage, time.monotonic() + seconds_left if seconds_left else 0
        Deadline.awaited[0] = ""

    def say(self, line: str) -> None:
        with self._lock:
            click.echo(_ERASE * self._on_terminal + hidden(line), err=True)

    @contextmanager
    def showing(self) -> Iterator[None]:
        done = threading.Event()

        def show() -> None:
            while not done.wait(_TERMINAL_SECONDS if self._on_terminal else _FILE_SECONDS):
                with self._lock:
                    if self._stage and self._on_terminal:
                        click.echo(
                            _ERASE + self._line(shutil.get_terminal_size().columns - 1), nl=False, err=True
                        )
                    elif self._stage:
                        click.echo(self._line(sys.maxsize), err=True)

        thread = threading.Thread(target=show, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            click.echo(_ERASE * self._on_terminal, nl=False, err=True)

    def _line(self, width: int) -> str:
        views = filter(None, (watch.view() for watch in current_run().logs.all()))
        history = max((view.history for view in views), key=lambda each: each.points, default=None)
        left, awaited = self._ends - time.monotonic(), Deadline.awaited[0]
        awaited = (awaited if isinstance(awaited, str) else awaited()).partition(";")[0]
        told = (
            self._stage,
            history and f"{history.step_unit} {history.last_step}",
            self._ends
            and f"about {time_span(round(max(5, left), -1 if left > 20 else 0)).replace('.0 ', ' ')} left",
            awaited and f"waiting for {awaited}",
        )
        return printable(hidden(" | ".join(filter(None, told)).replace(f"{os.getcwd()}/", "")))[:width]  # type: ignore[arg-type]
