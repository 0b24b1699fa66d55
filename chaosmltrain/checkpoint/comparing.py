"""Fetch the checkpoints around each restart, and have them judged."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from chaosmltrain.activity.messages import Missing
from chaosmltrain.activity.results import FAIL, INCONCLUSIVE, PASS, Verdict
from chaosmltrain.checkpoint import placing
from chaosmltrain.checkpoint.place import NONE_BEFORE, Place
from chaosmltrain.checkpoint.placing import Placed, Sides
from chaosmltrain.checkpoint.state import verdict
from chaosmltrain.checkpoint.state.crossing import Crossing, Save, Span
from chaosmltrain.evidence.parts import KEPT, unknown
from chaosmltrain.evidence.results import RestartResult
from chaosmltrain.evidence.timeline import Timeline
from chaosmltrain.logs.history import Curve
from chaosmltrain.runs.state_watch import StateWatch
from chaosmltrain.saves.model import Checkpoint
from chaosmltrain.training.continuity.verdict import combined, worst_restart

_FIRST_DEPTH, _SAVES_BEFORE, _SCANNED = 6, 3, 6
_NO_SAVE_YET = (
    "The resumed job has saved no checkpoint to compare: let it run, and `timeout` last, until it has."
)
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
        place = Place(found, self.path, self.watch, self._stored)
        return [self._restart(place, number) for number in found.restarts]

    def at_step(self, step: int) -> RestartResult:
        """With no log: the restart came right after this step, or this epoch."""
        saves, counts_steps = _on_their_own_clock(self._reaching_back(step, placing.steps))
        # One who counts from 0 names the step before the checkpoint's.
        splits = {sum(each.position <= last for each in saves) for last in (step, step + counts_steps)} - {0}
        candidates = [Sides(saves[:at], saves[at:]) for at in sorted(splits)]
        judged = self._worst(candidates, counts_steps, None) if splits else verdict.unjudged(NONE_BEFORE)
        return replace(judged, last_step_before=step)

    def anywhere(self, share: float = 1) -> RestartResult | None:
        """With nothing to place a restart: a broken rule in the saves around this share of the way."""
        saves, counts_steps = _on_their_own_clock(self._reaching_back(sys.maxsize, placing.steps))
        if saves and share < 1:
            around = round(share * saves[-1].position)
            saves, _ = _on_their_own_clock(self._reaching_back(around, placing.steps))
            saves = saves[: sum(each.position <= around for each in saves) + _SCANNED // 2]
        saves = saves[-_SCANNED:]
        splits = (Sides(saves[:at], saves[at:], is_sure=False) for at in range(1, len(saves)))
        judged = (self._sides(each, counts_steps, None, exact_only=True) for each in splits)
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
            older = len(found) - sum(
                each.position > position for each in clock(found) or placing.epochs(found)
            )
            if older >= _SAVES_BEFORE or len(found) < depth or len(found) == len(before):
                return found
            depth *= 4

    def _restart(self, place: Place, number: int) -> RestartResult:
        found, candidates = place.found, place.sides(number)
        history = found.history
        if isinstance(candidates, str):
            is_unplaced = not (place.saves or found.strikes) and number == found.restarts[-1]
            share = history.attempts[number].first_step / max(1, history.last_step)
            judged = (self.anywhere(share) if is_unplaced else None) or verdict.unjudged(candidates)
        else:
            judged = self._worst(candidates, place.counts_steps, place.log)
        before, after = history.attempts[number - 1 : number + 1]
        return replace(judged, last_step_before=before.last_step, first_step_after=after.first_step)

    def _worst(self, candidates: Sequence[Sides], counts_steps: bool, log: Curve | None) -> RestartResult:
        results = [self._sides(each, counts_steps, log) for each in candidates]
        return replace(worst_restart(results), parts=combined(results).parts)

    def _sides(
        self, sides: Sides, counts_steps: bool, log: Curve | None, exact_only: bool = False
    ) -> RestartResult:
        if not sides.after:
            return verdict.unjudged(_NO_SAVE_YET)
        pairs = placing.spans(sides)
        if (key := (pairs, sides.is_sure, exact_only)) not in self._judged:
            saves = {each: self._save(each) for pair in pairs for each in pair or ()}
            across, before, after, earlier = (
                _span(saves[pair[0]], saves[pair[1]], log) if pair else None for pair in pairs
            )
            if not across:
                return verdict.unjudged("A checkpoint was removed before it could be read: run a drill.")
            judged = verdict.judge(Crossing(across, before, after, earlier, counts_steps), exact_only)
            self._judged[key] = judged if sides.is_sure else _without_credit(judged)
        return self._judged[key]

    def _save(self, placed: Placed) -> Save | None:
        checkpoint, content = placed.checkpoint, self.watch.content(placed.checkpoint)
        if content is None:
            return None
        return Save(checkpoint.name, placed.position, content, checkpoint.format, checkpoint.holds)


def _on_their_own_clock(checkpoints: Sequence[Checkpoint]) -> tuple[list[Placed], bool]:
    """And whether that counts steps."""
    saves = placing.in_order(checkpoints, placing.steps)
    return saves or placing.in_order(checkpoints, placing.epochs), bool(saves)


def _span(start: Save | None, end: Save | None, log: Curve | None) -> Span | None:
    if not (start and end):
        return None
    inside = log[(log.steps > start.position) & (log.steps <= end.position)] if log else None
    rates = inside.learning_rates[np.isfinite(inside.learning_rates)] if inside else np.empty(0)
    return Span(start, end, float(rates.mean()) if len(rates) else None)


def _without_credit(judged: RestartResult) -> RestartResult:
    table = {name: _UNSURE if part.status == KEPT else part for name, part in judged.parts.items()}
    if judged.status == PASS:
        return replace(judged, status=INCONCLUSIVE, reason=_UNSURE.evidence, parts=table)
    return replace(judged, parts=table)
