import pytest
from chaoslib.exceptions import ActivityFailed

from chaosmltrain.tolerances import checkpoint_fresh, loss_continuous, recovered_within, throughput_kept

PASSED = {"status": "pass", "reason": "Fine.", "faults": 1}
CHECKPOINT = {
    **PASSED,
    "name": "step-50",
    "age_seconds": 100,
    "steps_behind": 20,
    "holds": ["weights"],
    "incomplete": ["step-100"],
    "saved_after_fault": False,
    "saved_during_grace": None,
}
RECOVERY = {
    **PASSED,
    "restart_count": 1,
    "lost_steps": 20,
    "seconds_to_first_step": 30,
    "seconds_to_catch_up": 90,
    "goodput": None,
    "throughput_ratio": 0.8,
}


@pytest.mark.parametrize(
    ("tolerance", "value", "met", "missed", "logged"),
    [
        (checkpoint_fresh, CHECKPOINT, {"max_age": "2m"}, {"max_age": "1m"}, "age_seconds is 100"),
        (
            checkpoint_fresh,
            CHECKPOINT,
            {"max_steps_behind": "20"},
            {"max_steps_behind": 19},
            "steps_behind is 20",
        ),
        (
            checkpoint_fresh,
            CHECKPOINT,
            {"must_hold": "weights"},
            {"must_hold": ["optimizer"]},
            "no optimizer",
        ),
        (checkpoint_fresh, CHECKPOINT, {}, {"allow_incomplete": "false"}, "step-100 is incomplete"),
        (checkpoint_fresh, CHECKPOINT, {}, {"after_fault": True}, "no checkpoint was saved after the fault"),
        (checkpoint_fresh, CHECKPOINT, {}, {"during_grace": True}, "probe the path before the fault"),
        (recovered_within, RECOVERY, {"max_lost_steps": 20}, {"max_lost_steps": 0}, "lost_steps is 20"),
        (recovered_within, RECOVERY, {"max_time_to_catch_up": "2m"}, {"max_time_to_catch_up": 60}, "is 90"),
        (recovered_within, RECOVERY, {}, {"min_goodput": 0.5}, "goodput could not be measured"),
        (throughput_kept, RECOVERY, {"min_ratio": 0.8}, {}, "throughput_ratio is 0.8"),
    ],
)
def test_a_budget_is_met_or_logs_its_miss(caplog, tolerance, value, met, missed, logged):
    assert tolerance(**met, value=value) is True
    assert tolerance(**missed, value=value) is False
    assert logged in caplog.text
    assert tolerance(**met, value={**value, "status": "inconclusive"}) is False


def judged(*restarts):
    restarts = [{"reason": f"Restart {number}.", **restart} for number, restart in enumerate(restarts)]
    return {**restarts[0], "restarts": restarts, "comeback": None}


def test_allowing_one_cause_does_not_hide_another():
    replayed, diverged = ({"status": "fail", "cause": cause} for cause in ("data_replayed", "diverged"))
    assert loss_continuous(allow="data_replayed", value=judged(replayed))
    assert not loss_continuous(allow="data_replayed", value=judged(replayed, diverged))
    assert not loss_continuous(allow="data_replayed", value=judged({"status": "inconclusive", "cause": None}))


def test_a_small_shift_can_be_accepted():
    value = judged({"status": "fail", "cause": "loss_shifted", "relative_shift": -0.03})
    assert loss_continuous(max_relative_shift=0.05, value=value)
    assert not loss_continuous(max_relative_shift=0.01, value=value)


def test_a_tolerance_on_the_wrong_probe_says_so():
    with pytest.raises(ActivityFailed, match="must be the result of latest_checkpoint"):
        checkpoint_fresh(value=RECOVERY)


@pytest.mark.parametrize(
    ("tolerance", "alike"),
    [(checkpoint_fresh, {"age_seconds": 1, "matched": 3}), (loss_continuous, {"restarts": 2})],
)
def test_a_result_that_only_shares_a_key_meets_no_budget(tolerance, alike):
    with pytest.raises(ActivityFailed, match="must be the result of"):
        tolerance(value={**PASSED, **alike})
