"""The checks on a checkpoint's counters and settings, case by case."""

import numpy as np
import pytest

from chaosmltrain.checkpoint import placing
from chaosmltrain.checkpoint.state.crossing import Crossing, Save, Span
from chaosmltrain.checkpoint.state.verdict import judge
from chaosmltrain.saves.model import Checkpoint
from chaosmltrain.saves.roles import role_of
from chaosmltrain.saves.values.model import Fingerprint, Sample

STEPS = (200, 300, 400, 500)


def judged(numbers=None, tensors=None, words=None, holds=(), format="torch"):
    """Each value is given for all four saves. The restart lies between the second and the third."""

    def save(at):
        samples = {
            name: Sample(row[at].shape, "float32", row[at].astype("f4").ravel())
            for name, row in (tensors or {}).items()
        }
        own = {
            name: float(row[at] if isinstance(row, tuple) else row) for name, row in (numbers or {}).items()
        }
        content = Fingerprint(own, words or {}, samples, frozenset(samples))
        return Save(f"step-{STEPS[at]}", STEPS[at], content, format, holds)

    earlier, start, end, later = map(save, range(4))
    return judge(Crossing(Span(start, end), Span(earlier, start), Span(end, later)))


@pytest.mark.parametrize(
    ("numbers", "cause"),
    [
        ({"opt/step": (50, 75, 100, 125)}, None),
        ({"opt/step": (50, 75, 25, 50)}, "optimizer_state_lost"),
        ({"opt/step": (196, 295, 388, 488)}, None),
        ({"opt/step": (200, 300, 300, 400)}, "optimizer_state_lost"),
        ({"opt/state/0/step": STEPS, "opt/state/1/step": (20, 45, 46, 70)}, None),
        ({"opt/mini_step": (8, 12, 0, 4)}, None),
        ({"scheduler/last_epoch": (4, 6, 8, 10)}, None),
        ({"scheduler/last_epoch": (4, 6, 2, 4)}, "lr_schedule_reset"),
        ({"scheduler/num_bad_epochs": (2, 5, 0, 3)}, None),
        ({"scheduler/warmup_steps": 100, "scheduler/T_max": 300}, None),
        ({"scheduler/_schedulers/0/last_epoch": (200, 300, 300, 300)}, None),
        ({"scheduler/last_epoch": (200, 300, 100, 200), "opt/lr": (0.8, 0.7, 0.6, 0.5)}, None),
        ({"scheduler/last_epoch": (200, 300, 100, 200), "opt/lr": (0.8, 0.7, 0.9, 0.8)}, "lr_schedule_reset"),
        ({"batch_in_epoch": (200, 300, 70, 170), "epoch": (0, 0, 1, 1)}, None),
        ({"batch_in_epoch": (200, 300, 100, 200), "epoch": (0, 0, 1, 1)}, None),
        ({"batch_in_epoch": (200, 300, 100, 200), "epoch": 0}, "data_replayed"),
        ({"batch_in_epoch": (20, 30, 40, 50), "epoch": (2, 3, 1, 2)}, "data_replayed"),
        ({"loader/cursor": (200, 300, 100, 200), "loader/seed": (1, 1, 2, 2)}, None),
        ({"samples_seen": (6400, 9600, 11200, 12800)}, None),
        ({"bn.num_batches_tracked": (200, 300, 100, 200)}, "weights_not_restored"),
        ({"bn.num_batches_tracked": 90_000}, None),
        ({"ema/num_updates": (200, 300, 100, 200)}, "ema_state_lost"),
        ({"local_step": (200, 300, 100, 200), "args/step": (200, 300, 100, 200)}, None),
    ],
)
def test_counters(numbers, cause):
    assert judged(numbers).cause == cause


def test_a_tally_does_not_show_the_order_of_the_data():
    assert judged({"samples_seen": STEPS}).parts["data_order"].status == "unknown"
    assert judged({"loader/samples_seen": STEPS}).parts["data_order"].status == "kept"


@pytest.mark.parametrize(
    ("interval", "scales", "runs", "updates", "is_lost"),
    [
        (2000, (8, 8), (300, 400), 100, False),
        (2000, (8, 4), (300, 41), 99, False),
        (2000, (8, 8), (300, 100), 100, True),
        (2000, (8, 64), (300, 41), 99, True),
        (50, (8, 32), (0, 0), 100, False),
        (50, (8, 8), (0, 0), 100, True),
        (50, (8, 8), (0, 12), 99, False),
    ],
)
def test_the_loss_scaler_follows_its_rule(interval, scales, runs, updates, is_lost):
    rule = {"scaler/growth_interval": interval, "scaler/growth_factor": 2, "scaler/backoff_factor": 0.5}
    state = {"scaler/scale": (1, *scales, 1), "scaler/_growth_tracker": (0, *runs, 0)}
    result = judged(rule | state | {"opt/step": (200, 300, 300 + updates, 400 + updates)})
    assert result.cause == ("optimizer_state_lost" if is_lost else None)


@pytest.mark.parametrize(("left", "status"), [(0.9**100, "kept"), (0, "lost"), (0.37, "unknown")])
def test_momentum_shows_where_no_gradient_came(left, status):
    idle = np.linspace(1, 2, 8)
    rows = tuple(idle * share for share in (0.9**-100, 1, left, left * 0.9**100))
    result = judged({"opt/momentum": 0.9}, {"opt/state/0/momentum_buffer": rows})
    assert result.parts["optimizer"].status == status


@pytest.mark.parametrize(
    ("beta", "shares", "status"),
    [
        (0.999, (1, 1, 1, 1), "kept"),
        (0.999, (1, 1, 0.85, 1), "lost"),
        (0.999, (4, 2, 1, 1), "unknown"),
        (0.95, (1, 1, 1, 1), "unknown"),
    ],
    ids=["steady", "under its floor", "reset by design", "turned over"],
)
def test_a_second_moment_has_a_floor(beta, shares, status):
    moments = tuple(np.ones(8) * share for share in shares)
    result = judged({"opt/betas/1": beta}, {"opt/state/0/exp_avg_sq": moments})
    assert result.parts["optimizer"].status == status


@pytest.mark.parametrize(
    ("given", "status"),
    [
        ({}, "unknown"),
        ({"format": "huggingface"}, "lost"),
        ({"format": "huggingface", "words": {"training_args/optim": "sgd"}}, "unknown"),
        ({"words": {"config/optimizer": "AdamW"}}, "lost"),
        ({"holds": ("scheduler",)}, "lost"),
        ({"holds": ("optimizer",), "numbers": {"opt/param_groups/0/momentum": 0}}, "absent"),
    ],
)
def test_an_optimizer_that_no_save_holds(given, status):
    assert judged(**given).parts["optimizer"].status == status


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("model/decoder.data_embedding.weight", "weights"),
        ("opt.decoder.layers.0.fc1.weight", "weights"),
        ("model/quantizer.ema_cluster_size", "weights"),
        ("state_dict/model_ema.conv.weight", "average"),
        ("generator_trainer/state/3/exp_avg_sq", "optimizer"),
        ("state/opt_state/0/nu/dense/kernel", "optimizer"),
        ("config/optimizer/betas", "other"),
    ],
)
def test_a_tensor_belongs_to_the_part_that_holds_it(name, role):
    assert role_of(name) == role


@pytest.mark.parametrize(
    ("last_before", "first_after", "stride", "from_zero", "pairs"),
    [
        (370, 310, 10, False, [(300, 400)]),
        (370, 300, 10, True, [(300, 400)]),
        (290, 300, 10, True, [(300, 400)]),
        (300, 400, 100, False, [(300, 400)]),
        (300, 400, 100, True, [(300, 400), (400, 500)]),
        (450, 301, 1, False, [(300, 500)]),
        (370, 1, 1, False, []),
    ],
)
def test_the_log_places_the_restart(last_before, first_after, stride, from_zero, pairs):
    saves = placing.in_order([Checkpoint(f"step-{n}", "", "torch", n, step=n) for n in STEPS], placing.steps)
    found = placing.sides(saves, placing.Restart(last_before, first_after, stride, 510, from_zero))
    assert [(each.before[-1].position, each.after[0].position) for each in found] == pairs


def test_saves_whose_only_step_is_the_optimizers_are_ordered_by_name():
    counts = [20, 40, 60, 20, 40]
    saves = [Checkpoint(f"epoch_{n}.keras", "", "keras", n, step=count) for n, count in enumerate(counts, 1)]
    placed = placing.in_order(saves, placing.steps)
    assert placed == list(zip([20, 40, 60, 80, 100], saves, strict=True))


def test_a_rate_that_rises_at_the_restart_is_not_shown_to_carry_on():
    result = judged({"scheduler/last_epoch": STEPS, "opt/lr": (0.5, 0.4, 0.9, 0.8)})
    assert (result.cause, result.parts["schedule"].status) == (None, "unknown")


def walk(*moves):
    """A tensor's values at the four saves."""
    return tuple(np.cumsum([np.ones(256), *moves], axis=0).reshape(-1, 16, 16))


def noise(seed, size=0.01):
    return np.random.default_rng(seed).normal(0, size, 256)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("net/0.weight_v", "weights_not_restored"),
        ("net/0.parametrizations.weight.0._u", None),
        ("target_net/0.weight", None),
    ],
)
def test_only_what_the_optimizer_trains_can_jump(name, cause):
    tensors = {"net/0.bias": walk(*map(noise, (1, 2, 3))), name: walk(noise(4), noise(5, 1), noise(6))}
    assert judged(tensors=tensors).cause == cause


@pytest.mark.parametrize(("optimizers", "cause"), [("g", "weights_not_restored"), ("gd", None)])
def test_rival_models_may_swing_back(optimizers, cause):
    rates = {f"opt_{name}/param_groups/0/lr": 0.1 for name in optimizers}
    assert judged(rates, {"net/w": walk(noise(1), noise(2) - noise(1), noise(3))}).cause == cause


def test_an_average_that_begins_after_the_restart_was_not_lost():
    weights = walk(*map(noise, (1, 2, 3)))
    average = (weights[0], weights[0], (weights[1] + weights[2]) / 2, sum(weights[1:]) / 3)
    result = judged({"swa/n_averaged": (0, 0, 100, 200)}, {"net/w": weights, "swa/w": average})
    assert (result.cause, result.parts["averaged_weights"].status) == (None, "unknown")


def test_saves_that_an_earlier_run_left_are_passed_over():
    times = {40: 1, 50: 100, 80: 2, 100: 200, 120: 3, 150: 300}
    saves = [Checkpoint(f"step-{n}", "", "torch", time, step=n) for n, time in times.items()]
    assert [each.position for each in placing.in_order(saves, placing.steps)] == [40, 50, 100, 150]


@pytest.mark.parametrize("seed", range(3))
def test_the_jitter_of_a_small_converged_model_is_no_fault(seed):
    draw = np.random.default_rng(seed)
    minimum, outputs = draw.normal(size=(8, 32)), draw.normal(size=32)
    for _ in range(40):
        saves = tuple(minimum + 0.01 * np.outer(draw.normal(size=8), outputs) for _ in STEPS)
        result = judged({"opt/lr": 0.1}, {"net/w": saves})
        assert result.status == "pass", result.reason
