"""False alarms on the healthy demo trainer: every kill step, judged after few and after many new points.

A sound resume of the demo repeats its uninterrupted curve, so each seam is cut from that curve.
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from chaosmltrain.demo.model import Adam, Loader, learning_rate, loss_and_gradients, new_weights
from chaosmltrain.logs.history import Curve, History
from chaosmltrain.training.continuity.verdict import judge_log

KILLS = range(45, 2000)
LOOKS = (5, 16, 32, 64, 96, 128)
SAVE_EVERY, TOTAL_STEPS = 50, 10_000


def uninterrupted(seed: int, steps: int) -> Curve:
    weights, loader = new_weights(seed), Loader(seed)
    optimizer, rows = Adam(weights), []
    for step in range(1, steps + 1):
        rate = learning_rate(step, TOTAL_STEPS)
        loss, gradients = loss_and_gradients(weights, *loader.next_batch())
        optimizer.update(weights, gradients, rate)
        rows.append((step, round(loss, 6), float(f"{rate:.6e}")))
    absent = np.full(steps, np.nan)
    return Curve(*map(np.array, zip(*rows, strict=True)), absent, absent)


def outcome(curve: Curve, saved: int, killed: int, points: int) -> str:
    history = History("demo", "loss", (curve[:killed], curve[saved : saved + points]))
    verdict = judge_log(history, range(1, 2))
    return verdict.cause or verdict.status


def sweep(seed: int) -> Counter:
    curve, counts = uninterrupted(seed, KILLS.stop + max(LOOKS)), Counter()
    for killed in KILLS:
        counts.update(outcome(curve, killed, killed, points) for points in LOOKS)
        if killed > SAVE_EVERY and (redone := killed % SAVE_EVERY):
            counts[outcome(curve, killed - redone, killed, redone + 5)] += 1
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="*", default=[0, 1, 2, 3])
    seeds = parser.parse_args().seeds
    with ProcessPoolExecutor(2) as pool:
        for seed, counts in zip(seeds, pool.map(sweep, seeds), strict=True):
            looks, _ = counts.total(), counts.pop("pass")
            print(f"seed {seed}: {counts.total()} of {looks} looks did not pass {dict(counts)}", flush=True)
