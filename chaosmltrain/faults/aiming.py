"""Time a fault against the checkpoints: inside a save, or after a damage and before the next save."""

from collections.abc import Mapping
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem, logger
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.evidence.observations import Fault, Witness
from chaosmltrain.runs.checkpoint_watch import CheckpointWatch, Saves, identity
from chaosmltrain.runs.run import Run
from chaosmltrain.saves.model import Checkpoint, Survey

_MOST_UNSEEN_SAVES = 5
_WITNESS_SECONDS = 1.0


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


class SaveAim:
    def __init__(self, watch: CheckpointWatch, timeout: float) -> None:
        self._saves, self._path, self._timeout = Saves(watch), watch.path, timeout

    def await_save(self, witness: Witness | None) -> None:
        """Return as soon as a save begins. One that is already under way may be about to end."""
        saves, deadline, asked = self._saves, Deadline(self._timeout), 0.0
        seen: set[float] = set()
        saves.look()
        logger.info("  Waiting for a save in %s to begin.", self._path)
        for _ in deadline.polls(f"a save in {self._path} to begin", 0):
            saves.look()
            # A trainer may make the folder long before it writes, and an empty one tears nothing.
            if save := next((each for each in reversed(saves.unfinished()) if each.files), None):
                if saves.found.newest is None:
                    raise Problem(
                        f"Refusing to strike: while {save.name} is written, {self._path} holds no complete "
                        "checkpoint, so a preemption at this moment would lose the whole training."
                    )
                self._save = save
                return
            seen |= {saves.found.newest.modified} if saves.found.newest else set()
            if len(seen) > _MOST_UNSEEN_SAVES:
                break
            if witness and deadline.elapsed - asked >= _WITNESS_SECONDS:
                asked = deadline.elapsed
                _require_same_job(witness)
            deadline.sleep(saves.interval)
        if len(seen) > 1:
            why = "an object shows only once it is whole" if "://" in self._path else "they are too quick"
            raise Problem(
                f"Checkpoints appeared in {self._path}, but none could be seen unfinished: {why}, "
                "or they are written elsewhere first."
            )
        raise Problem(f"No save began in {self._path} within `save_timeout` ({self._timeout:g} s).")

    def aimed(self) -> dict[str, Any]:
        """The save that another tool is about to strike."""
        return describe_broken("aimed", self._path, self._save, self._saves.found)

    def confirm(self) -> dict[str, Any]:
        """Call once the fault has landed. Returns the save that it fell into, or raises."""
        self._saves.look()
        if unfinished := self._saves.unfinished():
            return describe_broken("torn", self._path, unfinished[-1], self._saves.found)
        raise Problem(
            f"The fault missed the save: {self._save.name} was no longer being written when it landed. "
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
