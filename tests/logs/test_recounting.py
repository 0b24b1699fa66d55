"""Logs whose own count does not say where a resume began."""

import json
from pathlib import Path

import pytest

from chaosmltrain.training.probes import loss_continuity, recovery
from tests.support.logs import append, losses, read, reader, steps

XGBOOST = "[{}]\ttrain-logloss:{:.5f}\teval-logloss:0.7\n"
LIGHTGBM = "[{}]\ttraining's binary_logloss: {:.6f}\tvalid_1's binary_logloss: 0.7\n"


def call(shape, trees, rounds, first=0, every=1):
    """What one call prints, which is given so many trees."""
    return "".join(shape.format(first + n, 0.3 + 0.4 * 0.99 ** (trees + n)) for n in range(0, rounds, every))


@pytest.mark.parametrize(("shape", "first"), [(XGBOOST, 0), (LIGHTGBM, 1)])
@pytest.mark.parametrize("second_file", ["1.log", "2.log"])
@pytest.mark.parametrize(("trees", "cause"), [(50, None), (60, None), (0, "restarted_from_scratch")])
def test_boosting_rounds_carry_on_from_where_the_loss_shows(shape, first, second_file, trees, cause):
    append("1.log", call(shape, 0, 60, first))
    append(second_file, call(shape, trees, 40, first))
    assert steps(read("."))[-1][-40:] == list(range(first + trees, first + trees + 40))
    verdict = loss_continuity(".")
    assert (verdict["status"], verdict["cause"]) == ("fail" if cause else "pass", cause)


def test_boosting_that_prints_some_rounds_and_resumes_twice():
    append("log", "".join(call(XGBOOST, trees, 50, every=10) for trees in (0, 25, 61)))
    assert steps(read("log")) == [list(range(trees, trees + 50, 10)) for trees in (0, 25, 61)]


@pytest.mark.parametrize("shape", ["step {} loss {:.5f}\n", "[{}] loss: {:.5f}\n"])
def test_any_other_trainer_that_counts_again_has_lost_its_counter(shape):
    append("log", call(shape, 0, 60) + call(shape, 50, 40))
    assert loss_continuity("log")["cause"] == "restarted_from_scratch"


def without_bar(numbers, epoch):
    line = "{{'loss': {:.4g}, 'learning_rate': {:.4g}, 'epoch': {:{}}}}\n"
    return "".join(line.format(2 + n * 7 % 110 / 1e3, 1 - n / 1e3, n / 2813, epoch) for n in numbers)


@pytest.mark.parametrize(("epoch", "resumed"), [(".4g", 110), (".4g", 190), (".2f", 110), (".2f", 120)])
@pytest.mark.parametrize("second_file", ["1.log", "2.log"])
def test_hugging_face_points_that_are_redone_get_the_same_numbers(epoch, resumed, second_file):
    append("1.log", without_bar(range(10, 200, 10), epoch))
    append(second_file, without_bar(range(resumed, 300, 10), epoch))
    history = read(".")
    assert history.step_unit == "point"
    assert steps(history) == [list(range(1, 20)), list(range(resumed // 10, 30))]


def save_state(last, steps_per_epoch=2813):
    points = [{"step": n, "epoch": n / steps_per_epoch, "loss": 2.0} for n in range(10, last + 1, 10)]
    Path(f"checkpoint-{last}").mkdir()
    Path(f"checkpoint-{last}/trainer_state.json").write_text(json.dumps({"log_history": points}))


@pytest.mark.parametrize(("epoch", "first"), [(".4g", 10), (".2f", 10), (".4g", 60)])
def test_a_trainer_state_gives_the_points_their_steps(epoch, first):
    attempts = [list(range(first, 200, 10)), list(range(110, 300, 10))]
    append("train.log", "".join(without_bar(attempt, epoch) for attempt in attempts))
    save_state(100)
    log = reader(".")
    assert (log.read().step_unit, steps(log.read())) == ("step", attempts)
    assert log.read() is log.read()
    assert recovery(".")["lost_steps"] == 90


def test_the_state_of_another_training_gives_no_steps():
    append("train.log", without_bar(range(10, 200, 10), ".4g"))
    save_state(100, steps_per_epoch=1000)
    assert read(".").step_unit == "point"


def test_a_drill_keeps_counting_points_when_a_trainer_state_appears():
    append("train.log", without_bar(range(10, 100, 10), ".4g"))
    log = reader(".")
    log.read(True)
    save_state(100)
    append("train.log", without_bar([100], ".4g"))
    assert (log.read(True).step_unit, log.read(True).last_step) == ("point", 10)


@pytest.mark.parametrize(("resumed", "lost", "said"), [(110, None, "9 points"), (200, 0, "0 points")])
def test_redone_points_are_not_reported_as_steps(resumed, lost, said):
    append("1.log", without_bar(range(10, 200, 10), ".4g"))
    append("2.log", without_bar(range(resumed, 300, 10), ".4g"))
    cost = recovery(".")
    assert (cost["status"], cost["lost_steps"]) == ("pass", lost)
    assert f"lost {said}" in cost["reason"]


@pytest.mark.parametrize(
    ("shape", "metric"),
    [
        ("[{}]\tvalid_1's l2: 9\ttraining's l2: {}\n", None),
        ("[{}]\ttraining's mae: {}\n", None),
        ("[{}]\ttrain-mae:9\ttrain-rmse:{}\n", None),
        ("step {} l2 9 nll {}\n", None),
        ("[{}]\ttraining's l2: 9\tvalid_0's l2: {}\n", "valid_0's l2"),
    ],
)
def test_a_boosters_metric_is_the_loss_only_for_lack_of_a_better(shape, metric):
    append("log", "".join(shape.format(step, 1 / step) for step in (1, 2, 4, 8)))
    assert losses(read("log", metric=metric)) == [[1, 0.5, 0.25, 0.125]]
