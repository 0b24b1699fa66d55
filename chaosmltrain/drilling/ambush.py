"""Note how a job behind the gate saves, and freeze it at a chosen moment of a save, for a kill."""

import os
import signal
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.drilling.moments import Moment, Sighting
from chaosmltrain.drilling.places import shown
from chaosmltrain.local import processes
from chaosmltrain.local.gate import Write
from chaosmltrain.local.trainings import Training

_MOST_SIGHTINGS = 20_000


class Ambush:
    def __init__(self) -> None:
        self.seen: deque[Sighting] = deque(maxlen=_MOST_SIGHTINGS)
        # When the job was frozen, as a clause.
        self.sprung: str | None = None
        self._armed: tuple[Moment, Training] | None = None

    def allows(self, write: Write) -> bool:
        """Ask the keepers first."""
        if not write.is_fresh:
            return True
        sighting = Sighting(write, time.time(), not os.path.lexists(write.path))
        if not (armed := self._armed) or sighting.moment != armed[0]._replace(on_warning=False):
            self.seen.append(sighting)
            return True
        self._armed, (moment, training) = None, armed
        processes.send(processes.with_descendants(training.first_processes(None)), signal.SIGSTOP)
        if moment.is_opened:
            # On an older kernel the signal would call the job's own `open` off.
            with suppress(OSError):
                open(write.path, "wb").close()
        when = "had just opened {} for writing" if moment.is_opened else "was about to put {} in place"
        self.sprung = f"it {when.format(shown(write.path))}{' on the warning' * moment.on_warning}"
        return False

    @contextmanager
    def laid(self, moment: Moment, training: Training, patience: float) -> Iterator[None]:
        """The next preemption first waits for that moment."""

        def await_moment() -> None:
            first, self._armed = training.first_processes(None), (moment, training)
            if moment.on_warning:
                processes.send(first, signal.SIGTERM)
            for _ in Deadline(patience).polls("a later moment of a save", 0.02):
                if self.sprung or not any(map(processes.is_alive, first)):
                    break
            self._armed = None

        self.sprung, training.before_preemption = None, await_moment
        try:
            yield
        finally:
            self._armed = training.before_preemption = None
