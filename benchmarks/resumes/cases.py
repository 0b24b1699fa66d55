"""Stop a trainer, resume it well or badly, and log both attempts as real trainers do."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from benchmarks.resumes.trainers import STEPS, State, Trainer
from chaosmltrain.logs.history import Curve, History

HEALTHY = ("exact", "exact", "exact", "exact", "reshuffled", "reshuffled", "new_dropout", "wrong_first_point")
BROKEN = {
    "from_scratch": "restarted_from_scratch",
    "weights_fresh": "weights_not_restored",
    "weights_partial": "weights_not_restored",
    "weights_stale": "weights_not_restored",
    "optimizer_reset": "optimizer_state_lost",
    "schedule_reset": "lr_schedule_reset",
    "schedule_frozen": "lr_schedule_reset",
    "loader_reset": "data_replayed",
    "epoch_restarted": "data_replayed",
}
# How often a point is logged, how it is averaged, and its significant digits.
STYLES = (
    (1, "none", 6),
    (1, "none", 5),
    (1, "none", 2),
    (5, "window", 5),
    (10, "window", 4),
    (10, "none", 6),
    (1, "moving", 5),
    (5, "epoch", 5),
)


@dataclass(frozen=True)
class Case:
    seed: int
    variant: str
    cause: str | None
    history: History
    # An uninterrupted run of the same job, where the resume was meant to follow it exactly.
    reference: Curve | None


class Logger:
    def __init__(self, trainer: Trainer) -> None:
        self.every, self.average, self.digits = STYLES[trainer.seed % len(STYLES)]
        self.logs_rate = trainer.seed % 7 != 0
        self.epoch_steps = trainer.epoch_steps

    def curve(self, rows: list[tuple[int, float, float]]) -> Curve:
        """Averages begin anew with each process, as they do in most trainers."""
        logged, total, count, shown = [], 0.0, 0, rows[0][1]
        for step, loss, rate in rows:
            total, count = total + loss, count + 1
            shown = {"none": loss, "moving": 0.9 * shown + 0.1 * loss}.get(self.average, total / count)
            if step % self.every == 0:
                logged.append((step, float(f"{shown:.{self.digits}g}"), float(f"{rate:.{self.digits}g}")))
            if step % (self.epoch_steps if self.average == "epoch" else self.every) == 0:
                total, count = 0.0, 0
        steps, losses, rates = map(np.array, zip(*logged, strict=True))
        absent = np.full(len(steps), np.nan)
        return Curve(steps, losses, rates if self.logs_rate else absent, absent, absent)


def restore(trainer: Trainer, saves: dict[int, State], step: int, variant: str) -> State | None:
    """The state that this kind of resume begins with, or None if here it would be no fault."""
    state, fresh = deepcopy(saves[step]), trainer.new_state(launch=step)
    match variant:
        case "from_scratch":
            return fresh
        case "weights_fresh":
            state.weights = fresh.weights
        case "weights_partial":
            state.weights[-1] = fresh.weights[-1]
        case "weights_stale":
            state.weights = deepcopy(saves[step - 100].weights)
        case "optimizer_reset":
            state.moments, state.updates = fresh.moments, 0
        case "schedule_reset":
            state.schedule_step = 0
            return state if trainer.schedule(1) != trainer.schedule(step + 1) else None
        case "schedule_frozen":
            return state if trainer.schedule(step + 1) != trainer.schedule(step + 2) else None
        case "loader_reset":
            state.served = 0
            return state if trainer.shuffles or step % trainer.epoch_steps else None
        case "epoch_restarted":
            state.served -= step % trainer.epoch_steps
            return state if step % trainer.epoch_steps else None
        case "new_dropout":
            state.dropout_seed += 10**6
    return state


def cases(seed: int) -> Iterator[Case]:
    trainer, random = Trainer(seed), np.random.default_rng([seed, 3])
    logger, state = Logger(trainer), trainer.new_state()
    rows, saves = [], {}
    while state.step < STEPS:
        rows.append(trainer.advance(state))
        if state.step % 10 == 0:
            saves[state.step] = deepcopy(state)
    state = trainer.new_state()
    reference = logger.curve([trainer.advance(state) for _ in range(STEPS)])

    for variant in (*HEALTHY, *BROKEN):
        saved = 10 * int(random.integers(15, 70))
        # A third of the trainers save when they are warned, and so replay no step.
        killed = saved + (0 if random.random() < 1 / 3 else int(random.integers(5, 90)))
        if (resumed := restore(trainer, saves, saved, variant)) is None:
            continue
        shuffled = variant.startswith(("weights", "optimizer", "schedule")) and random.random() < 0.25
        if shuffled or variant == "reshuffled":
            resumed.order_seed = saved
        later = []
        for _ in range(max(killed - saved + 60, 25 * logger.every)):
            later.append(trainer.advance(resumed))
            resumed.schedule_step -= variant == "schedule_frozen"
        after = logger.curve(later)
        if variant == "wrong_first_point":
            after.losses[0] *= random.choice([0.2, 5])
        history = History("generated", "loss", (logger.curve(rows[:killed]), after))
        exact = not resumed.order_seed and variant != "new_dropout"
        yield Case(seed, variant, BROKEN.get(variant), history, reference if exact else None)
