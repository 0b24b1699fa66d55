"""Fetch the checkpoints around each restart, and have them judged."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from chaosmltrain.activity.messages import Missing
from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS, Verdict, worst
from chaosmltrain.checkpoint import placing
from chaosmltrain.checkpoint.placing import Placed, Restart, Sides
from chaosmltrain.checkpoint.state import verdict
from chaosmltrain.checkpoint.state.crossing import Crossing, Save, Span
from chaosmltrain.evidence import parts
from chaosmltrain.evidence.parts import KEPT, unknown
from chaosmltrain.evidence.results import RestartResult
from chaosmltrain.evidence.timeline import Timeline
from chaosmltrain.logs.history import Curve
from chaosmltrain.runs.state_watch import StateWatch
from chaosmltrain.saves.model import Checkpoint
from chaosmltrain.training.saving import step_limit

_FIRST_DEPTH, _SAVES_BEFORE, _SCANNED = 6, 3, 6
_NO_SAVE_YET = (
    "The resumed job has saved no checkpoint to compare: let it run, and `timeout` last, until it has."
)
_NONE_BEFORE = "No checkpoint from before the restart is left to compare: run `state_continuity` in a drill."
_UNPLACED = "The log and the checkpoints do not count alike, so the restart cannot be placed: run a drill."
_UNSURE = unknown("The checkpoint that the job resumed from is gone, or its step is not the log's.")


@dataclass
class Comparer:
    """A `Contents` witness for one place."""

    path: str
    watch: StateWatch
    _stored: list[Checkpoint] | None = None
    _judged: dict[object, RestartResult] = field(default_factory=dict)

    @property
    def steps(self) -> list[int]:
        """Of the checkpoints that the last comparison chose among."""
        return [each.position for each in placing.in_order(self._stored or [], placing.steps)]

    def __call__(self, found: Timeline, afresh: bool) -> list[RestartResult]:
        if not found.restarts:
            return []
        history = found.history
        if afresh and found.strikes:
            self.watch.look()
        if afresh or self._stored is None:
            clock = placing.epochs if history.step_unit == "epoch" else placing.steps
            self._stored = self._reaching_back(history.attempts[found.restarts[0]].first_step, clock)
        place = _Place(found, self.path, self.watch, self._stored)
        return [self._restart(place, number) for number in found.restarts]

    def at_step(self, step: int) -> RestartResult:
        """With no log: the restart came right after this step."""
        saves = placing.in_order(self._reaching_back(step, placing.steps), placing.steps)
        older = [each for each in saves if each.position <= step]
        judged = self._sides(Sides(older, saves[len(older) :]), True, None) if older else None
        return replace(judged or verdict.unjudged(_NONE_BEFORE), last_step_before=step)

    def anywhere(self) -> RestartResult | None:
        """With nothing to show a restart: the first of the newest intervals in which something was lost."""
        known = [*self.watch.stored(_SCANNED), *(each.checkpoint for each in self.watch.seen)]
        saves = placing.in_order(known, placing.steps)[-_SCANNED:]
        splits = (Sides(saves[:at], saves[at:]) for at in range(1, len(saves)))
        judged = (self._sides(each, True, None, exact_only=True) for each in splits)
        return next((each for each in judged if each.status == FAIL), None)

    def unexplained(self) -> Verdict | None:
        """For a log that shows no restart. One that only saved on the warning and carried on may hide it."""
        if found := self.anywhere():
            advice = "The log shows no restart there: if the job had one, give `restart_step`."
            return Verdict(INCONCLUSIVE, f"{found.reason} {advice}")
        return None

    def _reaching_back(self, position: int, clock: placing.Clock) -> list[Checkpoint]:
        """A folder may hold thousands, and only those back to the restart are examined."""
        depth, found = _FIRST_DEPTH, list[Checkpoint]()
        while True:
            try:
                before, found = found, self.watch.stored(depth)
            except Missing:
                return found
            older = len(found) - sum(each.position > position for each in clock(found))
            if older >= _SAVES_BEFORE or len(found) < depth or len(found) == len(before):
                return found
            depth *= 4

    def _restart(self, place: "_Place", number: int) -> RestartResult:
        history, candidates = place.found.history, place.sides(number)
        if isinstance(candidates, str):
            judged = verdict.unjudged(candidates)
        else:
            rates = Curve.join(history.surviving(len(history.attempts))) if place.counts_steps else None
            results = [self._sides(each, place.counts_steps, rates) for each in candidates]
            status = worst(each.status for each in results)
            judged = next(each for each in results if each.status == status)
            judged = replace(judged, parts=parts.of_all_restarts(each.parts for each in (judged, *results)))
        before, after = history.attempts[number - 1 : number + 1]
        return replace(judged, last_step_before=before.last_step, first_step_after=after.first_step)

    def _sides(
        self, sides: Sides, counts_steps: bool, log: Curve | None, exact_only: bool = False
    ) -> RestartResult:
        if not sides.after:
            return verdict.unjudged(_NO_SAVE_YET)
        chosen = _chosen(sides)
        if (key := (*chosen, sides.is_sure)) not in self._judged:
            earliest, earlier, start, end, later = (each and self._save(each) for each in chosen)
            across = _span(start, end, log)
            if not across:
                return verdict.unjudged("A checkpoint was removed before it could be read: run a drill.")
            around = _span(earlier, start, log), _span(end, later, log), _span(earliest, earlier, log)
            judged = verdict.judge(Crossing(across, *around, counts_steps), exact_only)
            self._judged[key] = judged if sides.is_sure else _without_credit(judged)
        return self._judged[key]

    def _save(self, placed: Placed) -> Save | None:
        checkpoint, content = placed.checkpoint, self.watch.content(placed.checkpoint)
        if content is None:
            return None
        return Save(checkpoint.name, placed.position, content, checkpoint.format, checkpoint.holds)


@dataclass(frozen=True)
class _Place:
    """One place's checkpoints, on the clock of one log."""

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

    def sides(self, number: int) -> list[Sides] | str:
        """Or why there are none."""
        history, by_time = self.found.history, self._by_time(number)
        if not self.saves:
            return [by_time] if by_time else _UNPLACED if self.stored or self.watch.seen else _NONE_BEFORE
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
        return candidates or _NONE_BEFORE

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
        return Sides(before, after) if before else None


def _chosen(sides: Sides) -> tuple[Placed | None, ...]:
    """Two before the one that the job resumed from, that one, and two after it."""
    *older, start = sides.before
    end, later = [*sides.after, None][:2]
    assert end
    # A save on the warning may come a moment after another, and so short a span shows nothing.
    far_enough = [
        each for each in older if start.position - each.position >= (end.position - start.position) / 2
    ]
    earliest, earlier = [None, None, *(far_enough or older[:1])][-2:]
    return earliest, earlier, start, end, later


def _span(start: Save | None, end: Save | None, log: Curve | None) -> Span | None:
    if not (start and end):
        return None
    rates = (
        log.learning_rates[(log.steps > start.position) & (log.steps <= end.position)] if log else np.empty(0)
    )
    rates = rates[np.isfinite(rates)]
    return Span(start, end, float(rates.mean()) if len(rates) else None)


def _without_credit(judged: RestartResult) -> RestartResult:
    table = {name: _UNSURE if part.status == KEPT else part for name, part in judged.parts.items()}
    if judged.status == PASS:
        return replace(judged, status=INCONCLUSIVE, reason=_UNSURE.evidence, parts=table)
    return replace(judged, parts=table)
