"""Resumes from one checkpoint, compared with each other and with the attempt before them."""

import numpy as np
import pytest

from chaosmltrain.logs.history import Curve, History
from chaosmltrain.training.continuity.twins import jitter, optimizer_part
from chaosmltrain.training.continuity.verdict import judge_log

POINT = np.arange(12)


def noise(seed, size, points=12):
    return np.random.default_rng(seed).normal(0, size, points)


def curve(losses, first=101, stride=1, norms=np.nan):
    unlogged = np.full(len(losses), np.nan)
    steps = first + stride * np.arange(len(losses))
    return Curve(steps, np.round(losses, 6), unlogged, unlogged, np.broadcast_to(norms, len(losses)))


LOSSES = 2 + noise(0, 0.05)
ONE, OTHER, THIRD = (LOSSES + noise(seed, 0.002) * (POINT > 0) for seed in (1, 2, 3))
SHUFFLED = [2 + noise(seed, 0.05) for seed in (4, 5, 6)]


def test_jitter_is_the_gap_between_resumes_on_the_same_batches():
    assert jitter(curve(LOSSES), curve(LOSSES)) == 0
    assert 0.001 < jitter(curve(ONE), curve(OTHER)) < 0.005
    assert jitter(curve(ONE), curve(OTHER, first=102)) is None
    assert jitter(curve(ONE), curve(OTHER[:3])) is None


@pytest.mark.parametrize("points", [4, 12])
def test_mislogged_first_points_do_not_make_other_batches_look_alike(points):
    assert jitter(*(curve(np.where(POINT < 2, 0.3, each)[:points]) for each in SHUFFLED[:2])) is None


@pytest.mark.parametrize(
    ("blank", "status"),
    [
        (curve(np.where(POINT > 0, np.nan, THIRD)), "kept"),
        (curve(np.array([LOSSES[0], np.inf])), "kept"),
        (curve(np.where(POINT > 0, 0, THIRD)), "kept"),
        (curve(np.array([1.1]), norms=np.inf), "kept"),
        (curve(THIRD + (POINT > 0)), "kept"),
        (curve(THIRD), "lost"),
        (curve(THIRD, norms=np.where(POINT > 8, np.inf, 1)), "lost"),
        (curve(np.where(POINT == 11, np.nan, THIRD)), "unknown"),
        (curve(THIRD + 1), "unknown"),
        (curve(THIRD + 0.02), "unknown"),
        (curve(THIRD[:3]), "unknown"),
        (curve(THIRD[:0]), "unknown"),
        (curve(THIRD * np.nan, first=51), "unknown"),
    ],
)
def test_only_a_job_that_loads_the_optimizer_is_moved_by_nan_in_it(blank, status):
    part = optimizer_part(curve(ONE), curve(OTHER), blank)
    assert (part.status, part.cause) == (status, "optimizer_state_lost" if status == "lost" else None), part


def test_with_other_batches_the_level_shows_that_nothing_was_loaded():
    assert optimizer_part(*(curve(each, stride=10) for each in SHUFFLED)).status == "lost"


def test_redone_steps_are_judged_against_the_jitter():
    losses = 1 + 3 * np.exp(-np.arange(160) / 20) + noise(0, 0.05, 160)
    later = noise(1, 1, 60) * (np.arange(60) > 0)

    def judged(gaps, size):
        history = History("test", "loss", (curve(losses[:130], first=1), curve(losses[100:] + gaps)))
        verdict = judge_log(history, range(1, 2), jitter=size)
        return verdict.cause or verdict.status, verdict.parts["optimizer"].status

    assert judged(0.002 * later, 0) == ("optimizer_state_lost", "lost")
    assert judged(0.002 * later, 0.002) == judged(0, 0.002) == ("pass", "unknown")
    assert judged(0, 1e-5) == ("pass", "kept")
    assert judged(0.02 * later, 0.002)[0] == "optimizer_state_lost"
    assert judged(0.04 + 0.002 * later, 0.002)[0] == "weights_not_restored"
