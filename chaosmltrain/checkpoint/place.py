"""The checkpoints of one place, stored or remembered, around the restarts of one log."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from chaosmltrain.checkpoint import placing
from chaosmltrain.checkpoint.placing import Placed, Restart, Sides
from chaosmltrain.evidence.timeline import Timeline
from chaosmltrain.logs.history import Curve
from chaosmltrain.runs.state_watch import StateWatch
from chaosmltrain.saves.model import Checkpoint
from chaosmltrain.training.saving import step_limit

NONE_BEFORE = "No checkpoint from before the restart is left to compare: run `state_continuity` in a drill."
_UNPLACED = "The log and the checkpoints do not count alike, so the restart cannot be placed: run a drill."


@dataclass(frozen=True)
class Place:
    found: Timeline
    path: str
    watch: StateWatch
    stored: Sequence[Checkpoint]

    @cached_property
    def saves(self) -> list[Placed]:
        history = self.found.history
        known = [*self.stored, *(each.checkpoint for each in self.watch.seen)]
        if history.step_unit == "epoch" and not self.found.strikes:
            return placing.in_order(known, placing.epochs)
        saves = placing.in_order(known, placing.steps) if history.step_unit == "step" else []
        return [each for each in saves if each.position <= step_limit(history)]

    @property
    def counts_steps(self) -> bool:
        return bool(self.saves) and self.found.history.step_unit == "step"

    @cached_property
    def log(self) -> Curve | None:
        """The points that survived, if the checkpoints count the same steps."""
        history = self.found.history
        return Curve.join(history.surviving(len(history.attempts))) if self.counts_steps else None

    def sides(self, number: int) -> list[Sides] | str:
        """Or why there are none."""
        history, by_time = self.found.history, self._by_time(number)
        if not self.saves:
            return [by_time] if by_time else _UNPLACED if self.stored or self.watch.seen else NONE_BEFORE
        before, after = history.attempts[number - 1 : number + 1]
        reached = max(attempt.last_step for attempt in history.attempts[number:])
        stride = max(before.stride, after.stride)
        from_zero = history.attempts[0].first_step not in (1, stride)
        restart = Restart(before.last_step, after.first_step, stride, reached, from_zero)
        candidates = placing.sides(self.saves, restart)
        if by_time and len(candidates) == 1 and (found := candidates[0]).after:
            # The run has seen for itself which of them came before the fault.
            landed = by_time.before[-1].checkpoint.modified
            is_seen = found.before[-1].checkpoint.modified <= landed < found.after[0].checkpoint.modified
            candidates = [found._replace(is_sure=found.is_sure or is_seen)]
        others = [each.first_step for at, each in enumerate(history.attempts) if at not in (0, number)]
        breaks = (*(step - 1 for step in others), *(others if from_zero else ()))
        return [each._replace(breaks=breaks) for each in candidates] or NONE_BEFORE

    def _by_time(self, number: int) -> Sides | None:
        """From the newest when the fault had landed, to the first that surely came after the restart."""
        found, seen = self.found, self.watch.seen
        fault = next((each.fault for each in reversed(found.strikes) if each.next_attempt == number), None)
        if not fault or not (mark := fault.checkpoints.get(self.path, {}).get("landed")):
            return None
        began = found.view.seen_at(found.history.starts[number]) or fault.landed_at or 0
        placed = [(Placed(at, each.checkpoint), each) for at, each in enumerate(seen, 1)]
        before = [place for place, each in placed if each.checkpoint.modified <= mark["modified"]]
        after = [
            place
            for place, each in placed
            if each.checkpoint.modified > mark["modified"] and each.absent_at >= began
        ]
        # What came in the grace period of a fault may lie on either side of its restart.
        breaks = [
            at
            for at, (one, other) in enumerate(pairwise(seen), 1)
            if one.faults != other.faults != fault.number
        ]
        return Sides(before, after, breaks=(*breaks, *(at + 1 for at in breaks))) if before else None
