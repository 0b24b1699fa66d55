"""See to it that a signal's handler runs soon, and at a moment when it may raise.

Python runs a handler only when the main thread wakes. A signal that comes just as that thread begins to wait
for a lock, as the runner does for background activities, is not seen until the wait ends. So a second thread
hears of each signal through the wakeup pipe, and nudges the main one with a harmless signal until it answers.
"""

import os
import signal
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from types import FrameType

_NUDGE_EVERY_SECONDS = 0.02
# A write to a console that nobody reads never ends, and must still be interrupted.
_PATIENCE_SECONDS = 2.0
_WAKE = 0  # No signal has this number.


def _is_delicate(frame: FrameType | None) -> bool:
    """An exception raised here would be dropped, or leave a lock held that other threads need."""
    while frame:
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        takes_lock = module == "logging" or (module == "threading" and function in ("__enter__", "__exit__"))
        finalizes = function == "__del__" or (module == "importlib._bootstrap" and function == "cb")
        if takes_lock or finalizes:
            return True
        frame = frame.f_back
    return False


class Nudger:
    """Start and stop it on the main thread. Its handlers take no lock: they may interrupt the holder."""

    def __init__(self, watched: Collection[int]) -> None:
        self._wakers = {_WAKE, *watched}
        self._thread: threading.Thread | None = None
        self._postponed: list[int] = []
        self._postponed_since: float | None = None
        self._unanswered = False

    @property
    def running(self) -> bool:
        # A forked child inherits everything but the thread.
        return self._thread is not None and self._thread.is_alive()

    def start(self) -> bool:
        """False if it runs already, or cannot."""
        # SIGURG is ignored by default, so a late nudge does no harm.
        if self.running or not hasattr(signal, "SIGURG") or signal.getsignal(signal.SIGURG) != signal.SIG_DFL:
            return False
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        self._other_listener = signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        signal.signal(signal.SIGURG, self._answer)
        self._thread = threading.Thread(target=self._listen, name="chaosmltrain-signals", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # The interpreter is exiting.
            self.stop()
        return self.running

    def stop(self) -> None:
        """Put back what `start` replaced, and deliver a signal that is still postponed."""
        if (newer_listener := signal.set_wakeup_fd(-1)) != self._writer:
            self._other_listener = newer_listener
        with suppress(OSError, ValueError):  # Its owner has closed it meanwhile.
            signal.set_wakeup_fd(self._other_listener)
        thread, self._thread = self._thread, None
        if thread and thread.is_alive():
            self._wake()
            thread.join()
        os.close(self._reader)
        os.close(self._writer)
        if signal.getsignal(signal.SIGURG) == self._answer:
            signal.signal(signal.SIGURG, signal.SIG_DFL)
        self._answer(signal.SIGURG, None)

    def postpone(self, number: int, frame: FrameType | None) -> bool:
        """For a handler that would raise. If true it must return, and will be called again shortly."""
        now = time.monotonic()
        since = now if self._postponed_since is None else self._postponed_since
        if not (self.running and _is_delicate(frame) and now - since < _PATIENCE_SECONDS):
            self._postponed_since = None
            return False
        self._postponed_since = since
        self._postponed.append(number)
        self._wake()
        return True

    def _wake(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._writer, bytes([_WAKE]))

    def _answer(self, nudge: int, frame: FrameType | None) -> None:
        self._unanswered = False
        numbers, self._postponed = self._postponed, []
        for number in numbers:
            if callable(handler := signal.getsignal(number)):
                handler(number, frame)
            else:
                signal.raise_signal(number)

    def _listen(self) -> None:
        main = threading.main_thread().ident or 0
        while True:
            heard = os.read(self._reader, 512)
            self._pass_on(bytes(number for number in heard if number not in (_WAKE, signal.SIGURG)))
            self._unanswered = not self._wakers.isdisjoint(heard)
            while self._unanswered and self._thread:
                time.sleep(_NUDGE_EVERY_SECONDS)
                signal.pthread_kill(main, signal.SIGURG)
            if not self._thread:
                return

    def _pass_on(self, numbers: bytes) -> None:
        """A process has one wakeup pipe, and an event loop that had it before needs it still."""
        if numbers and self._other_listener != -1:
            with suppress(OSError):
                os.write(self._other_listener, numbers)
