"""Make termination signals unwind the stack, and hold them back while that would do harm.

The runner turns SIGTERM into an ordinary `Exception`, which its old generation and many libraries swallow,
and lets SIGHUP kill it outright. `SystemExit` interrupts both generations properly.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from chaosmltrain.activity.messages import logger
from chaosmltrain.activity.nudger import Nudger

_ENDING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_RUNNER_EXITS = [getattr(signal, name) for name in ("SIGUSR1", "SIGUSR2") if hasattr(signal, name)]
_thread = threading.local()
_nudger = Nudger(_ENDING + _RUNNER_EXITS)


class _Interruption:
    """Plain attributes: a handler that took a lock could be interrupting its holder."""

    def __init__(self) -> None:
        # Until the main thread begins another activity, such as a rollback, whose helpers must work.
        self.stops_all = False
        # The runner's background activities, which stay stopped.
        self.threads: set[threading.Thread] = set()

    def note(self) -> None:
        self.stops_all = True
        self.threads |= {thread for thread in threading.enumerate() if not thread.daemon}


_interruption = _Interruption()


def forget_interruption() -> None:
    """For the start of a run."""
    _interruption.stops_all, _interruption.threads = False, set()


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def should_stop() -> bool:
    """Signals reach only the main thread, so waits on other threads ask here."""
    stopped = _interruption.stops_all or threading.current_thread() in _interruption.threads
    return stopped and not on_main_thread() and not getattr(_thread, "shielded", False)


class _Unwind:
    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if _nudger.postpone(number, frame):
            return
        from chaoslib.exceptions import InterruptExecution

        try:
            if not callable(self.previous):
                raise SystemExit(128 + number)
            self.previous(number, frame)
        except BaseException as error:
            _interruption.note()
            if isinstance(error, InterruptExecution):
                raise SystemExit(128 + number) from None
            raise


def unwind_on_signals() -> Callable[[], None]:
    """Install the handlers, and return the function that removes them."""
    installed: dict[int, _Unwind] = {}
    nudging = on_main_thread() and _nudger.start()
    if on_main_thread():
        for number in _ENDING + _RUNNER_EXITS:
            previous = signal.getsignal(number)
            fatal = previous == signal.SIG_DFL and number in _ENDING
            if (fatal or callable(previous)) and not isinstance(previous, _Unwind):
                installed[number] = _Unwind(previous)
                signal.signal(number, installed[number])

    def remove() -> None:
        if not on_main_thread():
            return
        try:
            if nudging:
                _nudger.stop()
        finally:
            for number, handler in installed.items():
                if signal.getsignal(number) is handler:
                    signal.signal(number, installed[number].previous)

    return remove


@contextmanager
def interruptible(within_run: bool = False) -> Iterator[None]:
    if on_main_thread() and within_run:
        _interruption.stops_all = False
    elif on_main_thread():
        forget_interruption()
    remove = unwind_on_signals()
    try:
        yield
    finally:
        remove()


@contextmanager
def shielded() -> Iterator[None]:
    """Finish the block first, then deliver the first signal that came meanwhile."""
    held: list[int] = []
    previous: dict[int, Any] = {}

    def hold(number: int, frame: FrameType | None) -> None:
        held.append(number)

    outer, _thread.shielded = getattr(_thread, "shielded", False), True
    try:
        for number in _ENDING + _RUNNER_EXITS if on_main_thread() and not outer else []:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, hold)
        yield
    finally:
        _thread.shielded = outer
        for number, handler in previous.items():
            signal.signal(number, handler)
        if held:
            logger.warning("%s was held back so that nothing is left half done", signal.Signals(held[0]).name)
            signal.raise_signal(held[0])
