"""Note how a job behind the gate saves, and freeze it at a chosen moment of a save, for a kill."""

import os
import signal
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.drilling.moments import Moment, Namer, Sighting
from chaosmltrain.drilling.places import shown
from chaosmltrain.drilling.tally import Sprung
from chaosmltrain.local import processes
from chaosmltrain.local.gate import Write
from chaosmltrain.local.trainings import Training
from chaosmltrain.saves.formats.facts import part_named
from chaosmltrain.saves.formats.files import may_hold_state

_MOST_SIGHTINGS = 20_000


class Ambush:
    def __init__(self, ledgers: Path) -> None:
        self.seen: deque[Sighting] = deque(maxlen=_MOST_SIGHTINGS)
        self.sprung: Sprung | None = None
        self._ledgers = os.path.realpath(ledgers)
        self._armed: tuple[Moment, Namer, Training] | None = None

    def allows(self, write: Write) -> bool:
        """Ask the keepers first."""
        is_there = os.path.lexists(write.path)
        is_removal = is_there and not write.in_place and not os.path.isdir(write.path)
        is_a_device = is_there and write.in_place and not os.path.isfile(write.path)
        if (
            not (write.is_fresh or is_removal)
            or is_a_device
            or Path(write.path).is_relative_to(self._ledgers)
        ):
            return True
        sighting = Sighting(write, time.time(), not is_there)
        if (armed := self._armed) and armed[1].moment_of(sighting) == armed[0]._replace(on_warning=False):
            self._spring(sighting, armed[0], armed[2])
            return False
        self.seen.append(sighting)
        return True

    def _spring(self, sighting: Sighting, moment: Moment, training: Training) -> None:
        self._armed, path = None, sighting.write.path
        ours = (
            each
            for each in processes.marked(training.token)
            if processes.variable(each, processes.WORKER_VARIABLE)
        )
        processes.send(processes.with_descendants(ours), signal.SIGSTOP)
        if moment.is_opened:
            # On an older kernel the signal would call the job's own `open` off.
            with suppress(OSError):
                open(path, "wb").close()
        what = "had just opened {} for writing" if moment.is_opened else "was about to put {} in place"
        name = os.path.basename(path)
        is_a_part = (
            may_hold_state(name)
            and "best" not in shown(path)
            and (moment.is_repeat or bool(part_named(name)))
        )
        self.sprung = Sprung(
            f"it {what.format(shown(path))}{' on the warning' * moment.on_warning}",
            leaves_a_stale_part=is_a_part and not (moment.is_opened or sighting.name_was_free),
        )

    @contextmanager
    def laid(self, moment: Moment, training: Training, gap: float, patience: float) -> Iterator[None]:
        """The next preemption waits for that moment, as if its grace period ran out there."""

        def await_moment() -> None:
            first, self._armed = training.first_processes(None), (moment, Namer(gap), training)
            if moment.on_warning:
                processes.send(first, signal.SIGTERM)
            for _ in Deadline(patience).polls("a later moment of a save", 0.02):
                if self.sprung or not any(map(processes.is_alive, first)):
                    break
            self._armed = None

        self.sprung, training.before_kill = None, await_moment
        try:
            yield
        finally:
            self._armed = training.before_kill = None
