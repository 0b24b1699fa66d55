"""Follow a save that no survey sees unfinished: it is written elsewhere, or under a name of no meaning."""

import os
from contextlib import suppress

from chaosmltrain.activity.messages import Problem
from chaosmltrain.saves.model import UNKNOWN, Checkpoint
from chaosmltrain.storage.base import Entry
from chaosmltrain.storage.local import LocalStore


class Arrivals:
    def __init__(self, newest: Checkpoint) -> None:
        self._begin(newest)
        self._has_drafts = False
        # The first save may have begun before the job's changes could stop it.
        self._has_seen_one = False

    def _begin(self, newest: Checkpoint) -> None:
        self._newest, self._passing = newest, set[str]()
        self._known = set(self._beside())

    def at_a_stop(self, newest: Checkpoint) -> Checkpoint | None:
        """The job is frozen at a change in the folder, and no save shows as unfinished. What is to be struck?

        A draft, which has a `problem`; or else the save that this very change has put in place, whole.
        """
        new = {path: entry for path, entry in self._beside().items() if path not in self._known}
        if newest.modified == self._newest.modified:
            self._passing.update(new)
            if not (new and self._has_drafts):
                return None
            draft = next(iter(new.values()))
            return Checkpoint(
                draft.name, draft.path, UNKNOWN, draft.modified, (draft,), problem="it is a draft"
            )
        # A file that was there before has been written in place, unseen.
        is_renamed = _inodes(newest).isdisjoint(_inodes(self._newest)) and newest.path not in self._passing
        is_renamed, self._has_seen_one = is_renamed and self._has_seen_one, True
        # A resume may trip over a draft that is left behind, so the next one is worth waiting for.
        had_drafts, self._has_drafts = self._has_drafts, bool(self._passing - new.keys())
        self._begin(newest)
        return newest if is_renamed and (had_drafts or not self._has_drafts) else None

    def _beside(self) -> dict[str, Entry]:
        with suppress(Problem):
            return {each.path: each for each in LocalStore().children(os.path.dirname(self._newest.path))}
        return {}


def _inodes(checkpoint: Checkpoint) -> set[tuple[str, str]]:
    return {(file.path, file.version.partition(":")[0]) for file in checkpoint.files}
