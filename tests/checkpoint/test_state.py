"""`state_continuity` and `inspect`, on the files of real trainings."""

import json
from pathlib import Path

import numpy as np
import pytest
from chaoslib.exceptions import ActivityFailed
from click.testing import CliRunner

from chaosmltrain.checkpoint.probes import latest_checkpoint, state_continuity
from chaosmltrain.cli import mltrain
from chaosmltrain.demo.model import Adam, new_weights
from chaosmltrain.tolerances import state_kept
from chaosmltrain.training.probes import loss_continuity
from tests.support.checkpoints import Tensor, safetensors_file, torch_file, write
from tests.support.states import interrupted


def setting(**values):
    return lambda job: vars(job).update({k: v(job) if callable(v) else v for k, v in values.items()})


def zero_the_moments(job):
    updates, job.optimizer = job.optimizer.updates, Adam(job.weights)
    job.optimizer.updates = updates


def with_no_beta(job):
    job.notes = {}


MISTAKES = {
    "first weights": (setting(weights=lambda _: new_weights(0)), "weights_not_restored", "`model."),
    "other weights": (setting(weights=lambda _: new_weights(1)), "weights_not_restored", "`model."),
    "one tensor": (
        lambda job: job.weights.update(output=new_weights(0)["output"]),
        "weights_not_restored",
        "`model.output`",
    ),
    "stale weights": (setting(weights=lambda job: job.past[150]), "weights_not_restored", "went back"),
    "detached": (setting(frozen={"hidden", "output"}), "weights_frozen", "No tensor moved"),
    "a detached head": (setting(frozen={"output"}), "weights_frozen", "`model.output`"),
    "new optimizer": (
        setting(optimizer=lambda job: Adam(job.weights)),
        "optimizer_state_lost",
        "`optimizer.step` went from 220 to 30",
    ),
    "new moments": (zero_the_moments, "optimizer_state_lost", "`optimizer.v."),
    "new schedule": (setting(schedule=0), "lr_schedule_reset", "from 220 to 30"),
    "doubled schedule": (setting(schedule=440), "lr_schedule_reset", "from 220 to 470"),
    "new loader": (lambda job: setattr(job.loader, "served", 0), "data_replayed", "`loader.position`"),
    "average from the weights": (
        setting(average=lambda job: {name: each.copy() for name, each in job.weights.items()}),
        "ema_state_lost",
        "`ema.",
    ),
    "another average": (setting(average=lambda _: new_weights(1)), "ema_state_lost", "`ema."),
}


def inspect(path):
    return json.loads(CliRunner().invoke(mltrain, ["inspect", str(path), "--json"]).stdout)


def statuses(result):
    return {name: part["status"] for name, part in result["parts"].items()}


def test_a_sound_resume_shows_every_part_that_is_saved(tmp_path):
    result = state_continuity(**interrupted(tmp_path))
    names = ["weights", "optimizer", "schedule", "data_order", "averaged_weights", "saving"]
    assert (result["status"], statuses(result)) == ("pass", dict.fromkeys(names, "kept"))
    contents = result["restarts"][0]["contents"]
    assert (contents["resumed_from"], contents["next_save"]) == (
        "step-220.safetensors",
        "step-250.safetensors",
    )
    assert contents["tensors_compared"] == contents["tensors"] == len(contents["moves"]) == 2
    assert state_kept(names, value=result)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named(tmp_path, name):
    mistake, cause, words = MISTAKES[name]
    result = state_continuity(**interrupted(tmp_path, mistake))
    assert (result["status"], result["cause"]) == ("fail", cause)
    assert words in result["reason"]
    assert result["hint"]
    assert inspect(tmp_path)["cause"] == cause


@pytest.mark.parametrize(("mistake", "status"), [(zero_the_moments, "lost"), (setting(), "kept")])
def test_a_decay_rate_that_is_not_saved_is_learned(tmp_path, mistake, status):
    assert statuses(state_continuity(**interrupted(tmp_path, mistake, with_no_beta)))["optimizer"] == status


@pytest.mark.parametrize(
    ("prepare", "change"),
    [
        (setting(), setting(step=219)),
        (setting(), lambda job: setattr(job.loader, "seed", 7)),
        (setting(), setting(rate_factor=0.05)),
        (setting(frozen={"hidden"}), setting()),
        (setting(frozen={"hidden"}), setting(frozen=set())),
    ],
    ids=["a step counted twice", "a new shuffle", "a drop in the rate", "a frozen layer", "an unfreezing"],
)
def test_what_is_harmless_fails_nothing(tmp_path, prepare, change):
    assert state_continuity(**interrupted(tmp_path, change, prepare))["status"] != "fail"


@pytest.mark.parametrize(
    ("part", "cause"), [("optimizer", "optimizer_state_lost"), ("ema", "ema_state_lost")]
)
def test_a_save_on_the_warning_must_hold_what_the_others_do(tmp_path, part, cause):
    result = state_continuity(**interrupted(tmp_path, without=part))
    assert result["cause"] == cause
    assert result["reason"].startswith("step-220.safetensors, which the job resumed from, holds no")


def test_weights_that_became_nan_have_diverged(tmp_path):
    with np.errstate(invalid="ignore"):
        where = interrupted(tmp_path, lambda job: job.weights["output"].fill(np.nan))
    assert state_continuity(**where)["cause"] == "diverged"


def test_the_contents_answer_a_doubt_of_the_loss(tmp_path):
    where = interrupted(tmp_path)
    first = tmp_path / "attempt-0.csv"
    header, *rows = first.read_text().splitlines()
    first.write_text("\n".join([header, *rows[-3:], ""]))
    assert loss_continuity(where["log"])["status"] == "inconclusive"
    joined = inspect(tmp_path)
    assert (joined["status"], statuses(joined)["weights"]) == ("pass", "kept")


def test_the_contents_do_not_answer_for_what_follows_them(tmp_path):
    interrupted(tmp_path)
    with open(tmp_path / "attempt-1.csv", "a") as log:
        log.writelines(f"{step},0.31234\n" for step in range(311, 320))
    assert inspect(tmp_path)["status"] == "inconclusive"


@pytest.mark.parametrize(
    ("removed", "words"),
    [
        ([250, 300], "has saved no checkpoint"),
        ([50, 100, 150, 200, 220], "from before the restart"),
        ([50, 100, 150, 200, 300], "a third"),
        ([220], "resumed from is gone"),
    ],
)
def test_missing_checkpoints_are_no_pass(tmp_path, removed, words):
    where = interrupted(tmp_path)
    for step in removed:
        Path(where["path"], f"step-{step}.safetensors").unlink()
    result = state_continuity(**where)
    assert result["status"] == "inconclusive"
    assert words in result["reason"] + result["parts"]["weights"]["evidence"]


def test_a_torn_checkpoint_is_passed_over_for_the_next(tmp_path):
    where = interrupted(tmp_path, zero_the_moments)
    torn = Path(where["path"], "step-250.safetensors")
    torn.write_bytes(torn.read_bytes()[:-9])
    result = state_continuity(**where)
    assert result["restarts"][0]["contents"]["next_save"] == "step-300.safetensors"
    assert result["cause"] == "optimizer_state_lost"


def test_values_that_cannot_be_read_leave_the_parts_unknown(tmp_path):
    where = interrupted(tmp_path)
    for file in Path(where["path"]).iterdir():
        file.write_bytes(safetensors_file())
    result = state_continuity(**where)
    assert (result["status"], statuses(result)["weights"]) == ("inconclusive", "unknown")


def test_with_no_log_the_restart_is_told_or_searched_for(tmp_path):
    (tmp_path / "sound").mkdir()
    sound, broken = interrupted(tmp_path / "sound")["path"], interrupted(tmp_path, zero_the_moments)["path"]
    assert state_continuity(sound, restart_step=220)["status"] == "pass"
    assert state_continuity(broken, restart_step=220)["cause"] == "optimizer_state_lost"
    assert state_continuity(broken)["cause"] == "optimizer_state_lost"
    assert state_continuity(sound)["status"] == "inconclusive"


def test_a_restart_far_back_is_reached(tmp_path):
    result = state_continuity(**interrupted(tmp_path, zero_the_moments, until=760))
    assert result["restarts"][0]["contents"]["resumed_from"] == "step-220.safetensors"


def test_a_missing_path_is_an_error(tmp_path):
    with pytest.raises(ActivityFailed, match=r"`path` .* does not exist"):
        state_continuity(str(tmp_path / "nowhere"), restart_step=1)


def test_a_short_gap_at_the_warning_is_not_the_rhythm_of_saves(tmp_path):
    where = interrupted(tmp_path, at=247, until=290)
    for step in (50, 100, 150, 200):
        Path(where["path"], f"step-{step}.safetensors").unlink()
    assert statuses(inspect(tmp_path))["saving"] == "kept"


def test_the_report_draws_the_moves(tmp_path):
    interrupted(tmp_path, MISTAKES["one tensor"][0])
    CliRunner().invoke(mltrain, ["inspect", str(tmp_path), "--html", str(page := tmp_path / "report.html")])
    assert '<div class="fail"><span>model.output</span>' in page.read_text()
    assert "<div><span>model.hidden</span>" in page.read_text()


@pytest.mark.parametrize(
    ("scheduler", "is_held"),
    [({"last_epoch": 3}, True), ({"kind": "cosine", "warmup_steps": 5}, False), ([{}], False), (None, False)],
)
@pytest.mark.parametrize("apart", [False, True])
def test_a_scheduler_is_held_only_with_its_position(tmp_path, scheduler, is_held, apart):
    model = {"model": {"w": Tensor()}}
    files = {"step_3.pt": torch_file(model, scheduler=scheduler)}
    if apart:
        own = scheduler if isinstance(scheduler, dict) else {}
        files = {"step_3/model.pt": torch_file(model), "step_3/scheduler.pt": torch_file(own)}
    assert ("scheduler" in latest_checkpoint(str(write(tmp_path, files)))["holds"]) == is_held


def test_the_newest_is_found_although_the_epoch_began_again(tmp_path):
    write(
        tmp_path,
        {f"step_{step}.pt": torch_file(step=step, epoch=epoch) for step, epoch in [(300, 5), (400, 1)]},
    )
    assert latest_checkpoint(str(tmp_path))["step"] == 400


@pytest.mark.parametrize(("mistake", "status"), [(zero_the_moments, "inconclusive"), (setting(), "pass")])
def test_a_restart_that_the_log_hides_still_shows(tmp_path, mistake, status):
    where = interrupted(tmp_path, mistake)
    second = tmp_path / "attempt-1.csv"
    with open(tmp_path / "attempt-0.csv", "a") as log:
        log.write(second.read_text().partition("\n")[2])
    second.unlink()
    assert inspect(tmp_path)["status"] == state_continuity(**where)["status"] == status
    told = state_continuity(**where, restart_step=220)
    assert told["cause"] == (None if status == "pass" else "optimizer_state_lost")


def test_the_loss_is_not_blamed_for_what_only_the_checkpoints_show(tmp_path):
    interrupted(tmp_path, MISTAKES["another average"][0])
    CliRunner().invoke(mltrain, ["inspect", str(tmp_path), "--html", str(page := tmp_path / "report.html")])
    assert "ema_state_lost" in page.read_text()
    assert 'class="callout"' not in page.read_text()


def test_a_second_restart_does_not_make_the_first_ones_mistake_usual(tmp_path):
    def twice(job):
        zero_the_moments(job)
        job.train(250, tmp_path / "checkpoints")
        (tmp_path / "attempt-0b.csv").write_text("\n".join(["step,loss", *job.rows, ""]))
        job.rows = []
        zero_the_moments(job)

    where = interrupted(tmp_path, twice)
    logs = [str(tmp_path / f"attempt-{name}.csv") for name in ("0", "0b", "1")]
    restarts = state_continuity(where["path"], logs)["restarts"]
    assert [each["cause"] for each in restarts] == ["optimizer_state_lost"] * 2


def test_a_restart_step_that_counts_from_zero_finds_its_checkpoint(tmp_path):
    path = interrupted(tmp_path, zero_the_moments)["path"]
    assert state_continuity(path, restart_step=219)["cause"] == "optimizer_state_lost"


def test_checkpoints_that_count_only_epochs_are_searched(tmp_path):
    where = interrupted(tmp_path, MISTAKES["new optimizer"][0], at=200, until=600)
    for file in list(Path(where["path"]).iterdir()):
        epoch = int(file.stem.removeprefix("step-")) // 50
        file.with_name(f"epoch_{epoch}.safetensors").write_bytes(
            file.read_bytes().replace(b'"step"', b'"spot"', 1)
        )
        file.unlink()
    assert state_continuity(**where)["cause"] == "optimizer_state_lost"
    assert state_continuity(where["path"], restart_step=4)["cause"] == "optimizer_state_lost"


@pytest.mark.parametrize("at", [70, 100, 120, 170])
@pytest.mark.parametrize("name", ["first weights", "one tensor"])
def test_the_first_weights_never_pass_however_early(tmp_path, name, at):
    where = interrupted(tmp_path, MISTAKES[name][0], at=at, until=at // 50 * 50 + 110)
    assert state_continuity(**where)["status"] != "pass"
