"""How long a verdict takes on a long log that is already read, with its thinned curve."""

import time
from itertools import pairwise

import numpy as np

from chaosmltrain.logs.history import Curve, History
from chaosmltrain.training.continuity.verdict import judge_log
from chaosmltrain.training.thinning import thinned_curve

POINTS, REDONE, TARGET_SECONDS = 1_000_000, 50, 0.5


def attempt(first: int, last: int) -> Curve:
    steps = np.arange(first, last + 1)
    losses = 2 + 50 / np.sqrt(steps + 30) + np.random.default_rng(first).normal(0, 0.05, len(steps))
    return Curve(steps, losses, 1e-3 * (1.1 - steps / POINTS), steps * 0.5, np.ones(len(steps)))


def seconds(work) -> float:
    times = []
    for _ in range(5):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))


def report(restarts: int) -> None:
    ends = np.linspace(0, POINTS, restarts + 2).astype(int)
    history = History("generated", "loss", tuple(attempt(max(1, a - REDONE), b) for a, b in pairwise(ends)))
    ours = seconds(lambda: (judge_log(history, range(1, restarts + 1)), thinned_curve(history)))
    losses = np.concatenate([each.losses for each in history.attempts])
    peer = seconds(lambda: np.convolve(losses, np.ones(50) / 50))
    print(
        f"Judging a million points with {restarts:2} restarts: {ours:.3f} s "
        f"(target {TARGET_SECONDS} s; one NumPy moving mean over them: {peer:.3f} s)"
    )


if __name__ == "__main__":
    for count in (1, 10, 30):
        report(count)
