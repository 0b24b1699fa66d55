"""The steps that every fault shares: guard, mark the logs, write ahead, land, give back.

@fault_action
def drain_nodes(injection: Injection, ...) -> Result:
    plan = ...                              # refusals come first, and change nothing
    if injection.dry_run:
        return injection.planned("Would drain node-1.", nodes=...)
    with injection.strike(witness):
        injection.record("k8s.cordon", "cordoned node-1", {...})
        ...                                 # make the change, and wait until it has landed
        return injection.landed("Drained node-1.", hit=True, duration=duration, nodes=...)
"""

import functools
import inspect
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from chaosmltrain.activity.access import Access, Configuration, Secrets
from chaosmltrain.activity.arguments import Location, Locations, Seconds
from chaosmltrain.activity.errors import Problem
from chaosmltrain.activity.results import Result
from chaosmltrain.activity.signals import should_stop
from chaosmltrain.evidence.jobs import Witness
from chaosmltrain.faults.aiming import PendingDamage, PendingDamages, SaveAim
from chaosmltrain.runs.activities import Activity, activity
from chaosmltrain.runs.checkpoint_watch import CheckpointWatches, require_checkpoint
from chaosmltrain.runs.current import current_run
from chaosmltrain.runs.ledger import Change, Fault
from chaosmltrain.runs.log_watch import LogWatches


class Injection:
    fault: Fault

    def __init__(
        self,
        action: str,
        *,
        log: Locations | None = None,
        checkpoint: Location | None = None,
        max_checkpoint_age: Seconds | None = None,
        during_save: bool = False,
        save_timeout: Seconds = 1800,
        allow_unconfirmed: bool = False,
        dry_run: bool = False,
        configuration: Configuration = None,
        secrets: Secrets = None,
    ) -> None:
        """The keyword arguments are those that every fault takes.

        Refuses to go on if `checkpoint` is given and holds nothing complete and fresh enough.
        """
        self.run = current_run()
        self.action = action
        self.access = access = Access(configuration, secrets)
        self.dry_run = dry_run
        self.allow_unconfirmed = allow_unconfirmed
        self._logs = self.run.part(LogWatches)
        self._checkpoints = self.run.part(CheckpointWatches)
        self.during_save = during_save
        self._aim: SaveAim | None = None
        self._damages: list[PendingDamage] = []
        if checkpoint:
            watch = self._checkpoints.watch(checkpoint, access)
            require_checkpoint(watch, max_checkpoint_age)
            self._aim = SaveAim(watch, save_timeout) if during_save else None
        elif max_checkpoint_age is not None or during_save:
            needy = "during_save" if during_save else "max_checkpoint_age"
            raise Problem(f"`{needy}` needs `checkpoint`, the place to look in.")
        if log:
            self._logs.require(log, access)
        elif self.run.default_log:
            self._logs.include(self.run.default_log, access)

    def planned(self, reason: str, **plan: Any) -> Result:
        reason += " It would first wait for a save to begin." if self._aim else ""
        return {"reason": reason, "dry_run": True, "hit": None, **plan}

    @contextmanager
    def strike(
        self,
        witness: Witness | None = None,
        ends_processes: bool = True,
        *,
        latent: bool = False,
        by_another_tool: bool = False,
    ) -> Iterator[None]:
        """Record the fault. If the block raises, the fault has failed and its changes are undone at once.

        With `during_save` it first waits for one, so do all that is slow before this.
        """
        self._by_another_tool = by_another_tool
        self._damages = list(self.run.part(PendingDamages)) if ends_processes else []
        if self._aim:
            self._aim.await_save(witness)
        if should_stop():
            raise Problem(f"The run was interrupted, so {self.action} was not started.")
        for damage in self._damages:
            damage.require_untouched()
        # Marked first, so that a probe on another thread never finds a fault without its place.
        logs = {key: {"struck": mark} for key, mark in self._logs.mark().items()}
        checkpoints = {key: {"struck": mark} for key, mark in self._checkpoints.mark().items()}
        self.fault = self.run.add_fault(
            self.action,
            logs=logs,
            checkpoints=checkpoints,
            ends_processes=ends_processes,
            latent=latent,
            allow_unconfirmed=self.allow_unconfirmed,
        )
        if witness:
            self.run.witnesses[self.fault.number] = witness
        try:
            self.run.ledger.save()
            self._logs.follow_until(self.run.closed)
            yield
        except BaseException as error:
            self.fault.state, self.fault.reason = "failed", str(error) or "it was interrupted."
            self._give_back()
            raise

    def record(self, kind: str, description: str, data: dict[str, Any]) -> Change:
        """Write the undo record. Call this before the change, and `run.ledger.save()` if `data` grows."""
        return self.run.record(Change(kind, description, data, self.fault.number), self.access)

    def mark_landing(self) -> None:
        """Call as soon as the victims are gone, if the action has more to wait for before `landed`."""
        if self.fault.landed_at is None:
            self._check_timing()
            for places, marks in (
                (self.fault.logs, self._logs.mark()),
                (self.fault.checkpoints, self._checkpoints.mark()),
            ):
                for key in places.keys() & marks.keys():
                    places[key]["landed"] = marks[key]
            self.fault.landed_at = time.time()

    def _check_timing(self) -> None:
        """Note the broken checkpoint that the restart will meet. Raises if the fault came too late."""
        if self._aim:
            self._save = self._aim.aimed() if self._by_another_tool else self._aim.confirm()
            self.fault.broken_checkpoint = self._save if self.fault.ends_processes else {}
        for damage in self._damages:
            damage.require_untouched()
            self.fault.broken_checkpoint = damage.fault.broken_checkpoint

    def landed(self, reason: str, hit: bool | None, duration: float | None = None, **changed: Any) -> Result:
        """The action's result. The changes are undone after `duration`, or else when the run ends."""
        self.fault.hit = hit
        if hit is False:
            raise Problem(f"The fault missed the training: {reason}")
        self.mark_landing()
        if self._aim:
            reason += f" {self._save['name']} was being written."
            changed |= {"save": self._save["name"], "in_save": None if self._by_another_tool else True}
        for damage in self._damages:
            damage.fault.hit = True
            self.run.part(PendingDamages).clear()
        self.fault.state, self.fault.reason = "landed", reason
        self.run.ledger.save()
        if duration is not None:
            threading.Thread(target=self._give_back_after, args=(duration,), daemon=True).start()
        return {"reason": reason, "dry_run": False, "hit": hit, "fault": self.fault.number, **changed}

    def _give_back_after(self, duration: float) -> None:
        if not self.run.closed.wait(duration):
            self._give_back()

    def _give_back(self) -> None:
        self.run.undo(lambda change: change.fault == self.fault.number)


def fault_action(function: Activity) -> Activity:
    """An activity that injects a fault. However early it fails, the run remembers that it did.

    `function` takes an `Injection` first. Its callers give that class's keyword arguments instead.
    """
    own = inspect.signature(function)
    shared = {
        name: p for name, p in inspect.signature(Injection).parameters.items() if p.kind is p.KEYWORD_ONLY
    }
    public = own.replace(parameters=[*list(own.parameters.values())[1:], *shared.values()])

    @activity
    @_shown_as(function, public)
    def inject(**arguments: Any) -> Result:
        common = {name: arguments.pop(name) for name in shared if name in arguments}
        return function(Injection(function.__name__, **common), **arguments)

    @_shown_as(function, public)
    def call(*args: Any, **kwargs: Any) -> Result:
        run = current_run()
        try:
            return inject(*args, **kwargs)
        except Exception as error:
            planning = run.dry or str(kwargs.get("dry_run")).lower() in ("true", "yes", "1")
            if not planning:
                run.note_refusal(function.__name__, str(error))
            raise

    return call


def _shown_as(function: Activity, signature: inspect.Signature) -> Callable[[Activity], Activity]:
    """The runner validates an experiment against the signature, so it must name every argument."""

    def disguise(wrapper: Activity) -> Activity:
        vars(functools.update_wrapper(wrapper, function))["__signature__"] = signature
        return wrapper

    return disguise
