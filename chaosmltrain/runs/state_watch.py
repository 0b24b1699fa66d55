"""The fingerprints of one place's checkpoints. In a drill they outlive the files."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.saves.model import Checkpoint
from chaosmltrain.storage import open_store

if TYPE_CHECKING:
    from chaosmltrain.runs.checkpoint_watch import CheckpointWatch
    from chaosmltrain.saves.values.model import Fingerprint  # It loads NumPy.

# So many are kept from the start and from the end of the time between two faults.
_KEPT_AT_EACH_END = 4
_KEPT_FROM_STORAGE = 8


class Seen(NamedTuple):
    checkpoint: Checkpoint
    # How many faults the run had had, and when it last looked without finding this one.
    faults: int
    absent_at: float
    content: Fingerprint


class StateWatch:
    def __init__(self, watch: Callable[[], CheckpointWatch]) -> None:
        """`watch` gives the run's present watch on the place, whose layout a later probe may set."""
        self._watch = watch
        # Each that was the newest at some look, in that order.
        self.seen: list[Seen] = []
        self._from_storage: dict[Checkpoint, Fingerprint] = {}
        self._looked = 0.0
        self._looking = threading.Lock()
        self._follower: threading.Thread | None = None

    def follow(self) -> None:
        watch = self._watch()

        def keep_looking() -> None:
            while not watch.access.connections.closed.wait(watch.interval):
                self.look()

        if self._follower is None:
            self._follower = threading.Thread(target=keep_looking, daemon=True)
            self._follower.start()

    def look(self) -> None:
        """A save that changes while it is read is left for the next look."""
        with self._looking, suppress(Problem):  # The next probe of the place reports it.
            watch, began = self._watch(), time.time()
            newest = watch.newest()
            if newest and not any(each.checkpoint == newest for each in self.seen):
                found = Seen(newest, len(watch.recorder.faults), self._looked, self._take(newest))
                stretches = (
                    list(group) for _, group in groupby([*self.seen, found], lambda each: each.faults)
                )
                self.seen = [each for stretch in stretches for each in _ends_of(stretch)]
            self._looked = began

    def stored(self, depth: int) -> list[Checkpoint]:
        """The newest complete ones that are there now: so many of each series."""
        return [each for each in self._watch().survey(depth=depth).checkpoints if not each.problem]

    def content(self, checkpoint: Checkpoint) -> Fingerprint | None:
        """None if it is gone, and was never read."""
        if known := next((each for each in self.seen if each.checkpoint == checkpoint), None):
            return known.content
        if checkpoint not in self._from_storage:
            try:
                recent = list(self._from_storage.items())[-_KEPT_FROM_STORAGE:]
                self._from_storage = dict([*recent, (checkpoint, self._take(checkpoint))])
            except Missing:
                return None
        return self._from_storage[checkpoint]

    def _take(self, checkpoint: Checkpoint) -> Fingerprint:
        from chaosmltrain.saves.values.fingerprint import take

        watch = self._watch()
        return take(checkpoint, open_store(checkpoint.path, watch.access), watch.memory)


def _ends_of(stretch: list[Seen]) -> list[Seen]:
    return stretch[:_KEPT_AT_EACH_END] + stretch[_KEPT_AT_EACH_END:][-_KEPT_AT_EACH_END:]
