"""Time a fault against the checkpoints: inside a save, or after a damage and before the next save."""

import os
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem, logger
from chaosmltrain.activity.signals import should_stop
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.evidence.observations import Fault, Witness
from chaosmltrain.faults.arrivals import Arrivals
from chaosmltrain.faults.only_save import was_given_up
from chaosmltrain.runs.checkpoint_watch import CheckpointWatch, Saves, identity
from chaosmltrain.runs.ledger import Change
from chaosmltrain.runs.run import Run
from chaosmltrain.saves.model import Checkpoint, Survey

_MOST_UNSEEN_SAVES = 5
_WITNESS_SECONDS = 1.0
# A save that stands still for this long is struck however little it holds.
_STILL_SECONDS = 2.0


def describe_broken(how: str, path: str, broken: Checkpoint, found: Survey) -> dict[str, Any]:
    """For `Fault.broken_checkpoint`."""
    fallback = identity(found.newest)
    return {
        "name": broken.name,
        "step": broken.step,
        "how": how,
        "picked": found.pick is not None and found.pick.name == broken.name,
        "path": path,
        "fallback": fallback.get("name"),
        "fallback_step": fallback.get("step"),
        "fallback_modified": fallback.get("modified"),
    }


class Trap(Protocol):
    """A platform's means to freeze the job whenever it changes a local folder."""

    def run_on(self, path: str, newest: str, seconds: float) -> bool:
        """Let the job run until its next change below `path`, or for `seconds` at most. Did one stop it?"""

    def be_alert(self) -> None:
        """For a moment, miss no write, however much that slows the job."""

    def freeze(self) -> None:
        """Return once the job can change nothing more."""

    def disarm(self) -> None:
        """Stop the job no more. If it is frozen it stays so."""


class UnsafeSave(Problem):
    """A refusal that is also a finding."""

    def __init__(self, evidence: str) -> None:
        super().__init__(f"Refusing to strike. {evidence}")
        self.evidence = evidence


@dataclass(frozen=True)
class Torn:
    """The data of a "checkpoint.torn" change."""

    # The folder of checkpoints, its `Layout`, and the save's name there.
    path: str
    layout: dict[str, Any]
    name: str
    # As the fault left it: the size of each file, and the last change.
    sizes: dict[str, int]
    modified: float
    # The folder that the undo moves it to.
    aside: str


def tearing(save: Checkpoint, watch: CheckpointWatch, run: Run, fault: int) -> Change:
    """It is not the fault's own, or its `duration` would clear the save away before the job has met it."""
    aside, sizes = str(run.folder / f"torn-{fault}"), {each.path: each.size for each in save.files}
    if watch.path.startswith("gs://"):
        aside = "/".join([*watch.path.split("/")[:3], ".chaosmltrain", f"{run.id}-torn-{fault}"])
    torn = Torn(watch.path, asdict(watch.layout), save.name, sizes, save.modified, aside)
    return Change("checkpoint.torn", f"struck the save of {save.path}", asdict(torn))


class SaveAim:
    def __init__(self, watch: CheckpointWatch, timeout: float) -> None:
        self._saves, self._path, self._timeout = Saves(watch), watch.path, timeout
        # The last complete checkpoint seen.
        self._whole: Checkpoint | None = None
        # The size of the save under way, and since when it has had that.
        self._growth: tuple[int, float] | None = None
        self._let_one_pass = False
        # Set if what is struck is no unfinished checkpoint that a survey would find.
        self._is_unlisted = False

    def await_save(self, witness: Witness | None, trap: Trap | None = None) -> None:
        """Return in a save that began after the call. One that is already under way may be about to end."""
        saves, deadline, asked = self._saves, Deadline(self._timeout), 0.0
        trap = None if "://" in self._path else trap
        seen: set[float] = set()
        self._look()
        arrivals, has_tripped = Arrivals(self._whole) if trap and self._whole else None, False
        logger.info("  Waiting for a save in %s to begin.", self._path)
        for _ in deadline.polls(f"a save in {self._path} to begin", 0):
            save = self._look()
            if trap:
                save = self._frozen_in(save, trap)
            if has_tripped and not saves.found.newest:
                arrivals = None  # The old one went first, so the new one's name proves nothing.
            if trap and arrivals and has_tripped and not self._growth and saves.found.newest:
                trap.freeze()
                self._is_unlisted = bool(save := arrivals.at_a_stop(saves.found.newest))
            if save and saves.found.newest:
                self.save = save
                return trap.disarm() if trap else None
            # A look at files that move can miss a checkpoint, so it takes two to say that there is none.
            if save and (save := self._look()) and not saves.found.newest:
                raise self._refusal(save)
            seen |= {saves.found.newest.modified} if saves.found.newest else set()
            if len(seen) > _MOST_UNSEEN_SAVES:
                break
            if witness and deadline.elapsed - asked >= _WITNESS_SECONDS:
                asked = deadline.elapsed
                _require_same_job(witness)
            if not trap:
                deadline.sleep(saves.interval)
            elif should_stop():
                raise Problem("The run was interrupted.")
            else:
                if len(seen) == 2 and not self._growth:
                    trap.be_alert()  # One has passed unseen, perhaps amid the writes to a log.
                has_tripped = trap.run_on(self._path, self._whole.path if self._whole else "", saves.interval)
        if len(seen) > 1 and not self._let_one_pass:
            why = "an object shows only once it is whole" if "://" in self._path else "they are too quick"
            raise Problem(
                f"Checkpoints appeared in {self._path}, but none could be seen unfinished: {why}, "
                "or they are written elsewhere first."
            )
        which = "further save" if self._let_one_pass else "save"
        raise Problem(f"No {which} began in {self._path} within `save_timeout` ({self._timeout:g} s).")

    def _look(self) -> Checkpoint | None:
        self._saves.look()
        self._whole = self._saves.found.newest or self._whole
        # A trainer may make the folder long before it writes, and an empty one tears nothing.
        return next((each for each in reversed(self._saves.unfinished()) if each.files), None)

    def _frozen_in(self, save: Checkpoint | None, trap: Trap) -> Checkpoint | None:
        """A half-written save tests more than an empty file, which many a resume knows to skip."""
        newest, now = self._saves.found.newest, time.monotonic()
        if save is None:
            # If one has ended with no such moment, as after one big write, the next will have none either.
            self._let_one_pass |= self._growth is not None
            return None
        if not self._growth:
            trap.be_alert()
        if not self._growth or self._growth[0] != save.size_bytes:
            self._growth = save.size_bytes, now
        is_early = newest and 2 * save.size_bytes < newest.size_bytes
        if is_early and not self._let_one_pass and now - self._growth[1] < _STILL_SECONDS:
            return None
        trap.freeze()
        return self._look()

    def _refusal(self, save: Checkpoint) -> Problem:
        danger = (
            f"{self._path} holds no complete checkpoint, "
            "so a preemption at that moment would lose the whole training."
        )
        if (whole := self._whole) and was_given_up(whole, save, self._saves.watch):
            how = "overwrites" if save.name == whole.name else f"removes {whole.name} before it writes"
            return UnsafeSave(f"The trainer {how} {save.name}, and meanwhile {danger}")
        return Problem(f"Refusing to strike: while {save.name} is written, {danger}")

    def aimed(self) -> dict[str, Any]:
        """The save that another tool is about to strike."""
        return describe_broken("aimed", self._path, self.save, self._saves.found)

    def confirm(self) -> dict[str, Any]:
        """Call once the fault has landed. Returns the save that it fell into, or raises."""
        self._saves.look()
        if unfinished := self._saves.unfinished():
            self.save = unfinished[-1]
            return describe_broken("torn", self._path, self.save, self._saves.found)
        if self._is_unlisted and os.path.lexists(self.save.path):
            how = "torn" if self.save.problem else "whole"
            return {**describe_broken(how, self._path, self.save, self._saves.found), "picked": False}
        raise Problem(
            f"The fault missed the save: {self.save.name} was no longer being written when it landed. "
            "Give less grace, or use a quicker fault."
        )


def _require_same_job(witness: Witness) -> None:
    """The fault was planned for the processes that ran before the wait."""
    job = witness()
    if job.ended:
        raise Problem(f"No save will come: {job.detail}.")
    if job.launches:
        raise Problem("The training restarted by itself while the fault waited for a save.")


def pending_damage(run: Run) -> Fault | None:
    """The fault that damaged a checkpoint which no restart has met yet."""
    return next((f for f in run.recorder.faults if f.latent and f.state == "landed" and not f.hit), None)


def require_untouched(broken: Mapping[str, Any], run: Run, access: Access) -> None:
    newest = run.checkpoints.watch(broken["path"], access).newest()
    if not newest or (newest.name, newest.modified) != (broken["fallback"], broken["fallback_modified"]):
        now = f"is now {newest.name}" if newest else "is gone"
        raise Problem(
            f"The restart cannot test the fall-back from {broken['name']}: the newest complete checkpoint "
            f"{now}. Preempt right after the damage, and with no grace."
        )
