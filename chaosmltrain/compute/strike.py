"""What stopping, resetting and preempting share: write ahead, ask, wait, and tell whether it hit."""

import time
from dataclasses import dataclass
from typing import Any

from chaosmltrain.activity.errors import Missing, Problem
from chaosmltrain.activity.results import Result, listed
from chaosmltrain.activity.signals import shielded
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.compute import power, undo
from chaosmltrain.compute.api import await_zone_operation
from chaosmltrain.compute.mentions import Mentions
from chaosmltrain.compute.plan import FaultVerb, Victim
from chaosmltrain.faults.injection import Injection
from chaosmltrain.gcp.calls import Refused

_PAST = {"stop": "stopped", "reset": "reset", "preempt": "preempted"}


@dataclass(frozen=True)
class Proof:
    """Where to look for a sign that the fault hit, for what, and for how long."""

    output: tuple[str, ...] | None
    pattern: str | None
    timeout: float


@dataclass(frozen=True)
class Strike:
    injection: Injection
    verb: FaultVerb
    victims: list[Victim]
    proof: Proof
    timeout: float
    duration: float | None = None
    restore_timeout: float = 0

    @property
    def _names(self) -> str:
        return listed(victim.vm.name for victim in self.victims)

    def run(self) -> Result:
        proof = self.proof
        instances = [victim.describe() for victim in self.victims]
        if proof.pattern and not proof.output:
            raise Problem("`output_pattern` needs `output`, the place to look in.")
        mentions = Mentions(proof.output, proof.pattern, self.injection.access) if proof.output else None
        if self.injection.dry_run:
            reason = f"Would {self.verb} {self._names}{self._sequel()}."
            return self.injection.planned(reason, instances=instances, named_in_output=None)
        with self.injection.strike():
            if self.verb == "reset":
                self._reset(Deadline(self.timeout))
            else:
                self._take_down(Deadline(self.timeout))
            self.injection.mark_landing()
            done = f"{_PAST[self.verb].capitalize()} {self._names}"
            named = None
            if mentions:
                named = mentions.wait([victim.vm for victim in self.victims], Deadline(proof.timeout))
            reason = f"{done}{self._sequel()}."
            if named:
                reason += f" The job's output names {listed(named)}."
            elif mentions:
                reason = f"{done}, which the job's output did not name within {proof.timeout:g} s."
            elif not self.injection.allow_unconfirmed:
                reason += " With no `output`, only a restart in the log can show that this hit the training."
            hit = None if named is None else bool(named)
            return self.injection.landed(
                reason, hit, self.duration, instances=instances, named_in_output=named
            )

    def _sequel(self) -> str:
        def those(comeback: str) -> str:
            return listed(victim.vm.name for victim in self.victims if victim.comeback == comeback)

        held = " until the run is undone" if self.duration is None else f" for {self.duration:g} s"
        return (
            (held if those("undo") else "")
            + (f"; recreating {those('group')} is left to the managed group" if those("group") else "")
            + (f"; nothing brings back {those('never')}" if those("never") else "")
        )

    def _reset(self, deadline: Deadline) -> None:
        # A reset shows in no field of the VM, so its operation is all there is to wait for.
        for operation in [
            power.send(self.injection.access, "reset", victim.vm.ref) for victim in self.victims
        ]:
            await_zone_operation(self.injection.access, operation, deadline)

    def _take_down(self, deadline: Deadline) -> None:
        ledger = self.injection.run.ledger
        data = undo.new_record(self.injection.access, self.verb, self.victims, self.restore_timeout)
        self.injection.record(undo.KIND, f"{_PAST[self.verb]} {self._names}", data)
        begun = []
        for victim, entry in zip(self.victims, data["vms"], strict=True):
            fields: dict[str, Any] = {}
            if self.verb == "stop" and victim.vm.local_ssd:
                fields["discard_local_ssd"] = True
            with shielded(), undo.ASKING:
                # As a background action, this may outlive the rollbacks.
                if entry["stage"] != "planned":
                    raise Problem("The run has been undone, so nothing more is changed.")
                entry.update(stage="asked", asked_at=time.time())
                ledger.save()
                try:
                    begun.append(
                        power.send(
                            self.injection.access, self.verb, victim.vm.ref, entry["request_id"], **fields
                        )
                    )
                except (Refused, Missing):
                    entry["stage"] = "planned"
                    raise
                entry["operation"] = begun[-1].name
                ledger.save()
        power.await_down(self.injection.access, [victim.vm for victim in self.victims], begun, deadline)
        for entry in data["vms"]:
            entry["stage"] = "down" if entry["stage"] == "asked" else entry["stage"]
        ledger.save()
