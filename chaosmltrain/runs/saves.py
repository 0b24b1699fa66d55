"""Notice a save as it begins."""

import time

from chaosmltrain.activity.errors import Missing
from chaosmltrain.runs.checkpoint_watch import CheckpointWatch
from chaosmltrain.saves.model import Checkpoint, Survey

_LOCAL_POLL_SECONDS = 0.005
_REMOTE_POLL_SECONDS = 0.25


class Saves:
    """A save is an incomplete checkpoint that was not there a look ago. What was torn before is none."""

    def __init__(self, watch: CheckpointWatch, busy_share: float = 0.5) -> None:
        """`busy_share` is the most of its time that a caller who pauses for `interval` spends looking."""
        self.watch = watch
        self.found = Survey()
        self._busy_share = busy_share
        self._look_seconds = 0.0
        self._leftovers: set[str] | None = None

    @property
    def interval(self) -> float:
        least = _REMOTE_POLL_SECONDS if "://" in self.watch.path else _LOCAL_POLL_SECONDS
        return max(least, self._look_seconds * (1 / self._busy_share - 1))

    def look(self) -> Checkpoint | None:
        """The save that has begun since the last look."""
        start, known = time.thread_time(), {each.name for each in self.found.incomplete}
        try:
            self.found = self.watch.survey()
        except Missing:
            self.found = Survey()
        self._look_seconds = time.thread_time() - start
        names = {each.name for each in self.found.incomplete}
        self._leftovers = names if self._leftovers is None else self._leftovers & names
        return next((each for each in reversed(self.unfinished()) if each.name not in known), None)

    def unfinished(self) -> list[Checkpoint]:
        """The saves that began since the first look, and had not ended at the last."""
        return [each for each in self.found.incomplete if each.name not in (self._leftovers or ())]
