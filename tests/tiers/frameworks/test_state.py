"""The contents of real Lightning, Orbax and Keras checkpoints show whether the optimizer survived."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from chaosmltrain.checkpoint.probes import state_continuity
from tests.support.chaos import CHAOS
from tests.support.experiments import ROOT, shipped
from tests.support.processes import started

PYTHON = ROOT / ".venv-frameworks" / "bin" / "python"
TRAINERS = Path(__file__).parent / "trainers"
RESUMES = pytest.mark.parametrize("flags", [[], ["--drop-optimizer"]], ids=["whole", "optimizer-dropped"])


@pytest.fixture(autouse=True)
def frameworks(monkeypatch, tmp_path):
    assert PYTHON.exists(), "Run `make test-frameworks`, which installs the frameworks."
    settings = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu", "PYTHONUNBUFFERED": "1"}
    for name, value in (settings | {"KERAS_HOME": str(tmp_path / "keras")}).items():
        monkeypatch.setenv(name, value)


def assert_judged(verdict, is_dropped):
    statuses = {name: part["status"] for name, part in verdict["parts"].items()}
    if is_dropped:
        expected = ("fail", "optimizer_state_lost", "lost")
        assert (verdict["status"], verdict["cause"], statuses["optimizer"]) == expected, verdict
    else:
        expected = ("pass", "kept", "kept")
        assert (verdict["status"], statuses["weights"], statuses["optimizer"]) == expected, verdict


def assert_shown_by_contents(verdict, is_dropped):
    assert_judged(verdict, is_dropped)
    (restart,) = verdict["restarts"]
    assert restart["contents"]["tensors_compared"] == restart["contents"]["tensors"] >= 4
    failed = {check["name"] for check in restart["checks"] if check["status"] == "fail"}
    assert failed == ({"state_counters", "state_moments"} if is_dropped else set()), restart["checks"]


@RESUMES
# Keras logs only the epochs that it finishes, so its log shows no restart.
@pytest.mark.parametrize(("framework", "restart_step"), [("lightning", None), ("orbax", None), ("keras", 8)])
def test_a_run_that_was_killed_and_resumed(tmp_path, framework, restart_step, flags):
    command = [PYTHON, TRAINERS / f"with_{framework}.py", "--steps", "240", *flags]
    log = tmp_path / "train.log"
    with log.open("w") as output:
        codes = [
            subprocess.run([*command, *end], stdout=output, stderr=output).returncode
            for end in (["--killed-at", "170"], [])
        ]
    assert codes == [-signal.SIGKILL, 0], log.read_text()

    assert_shown_by_contents(state_continuity("checkpoints", "train.log", restart_step), bool(flags))
    inspect = [CHAOS, "--no-version-check", "mltrain", "inspect", "--json", "train.log", "checkpoints"]
    inspect += ["--restart-step", str(restart_step)] if restart_step else []
    inspected = subprocess.run(inspect, capture_output=True, text=True)
    assert inspected.returncode == (1 if flags else 0), inspected
    assert_judged(json.loads(inspected.stdout), bool(flags))


@RESUMES
def test_a_drill_on_orbax(chaos, flags):
    command = " ".join([f"{PYTHON} {TRAINERS}/with_orbax.py --step-seconds 0.02", *flags])
    experiment = shipped("local/own-trainer.json")
    run = chaos.run(experiment, command=command, checkpoints="checkpoints", steps=150)
    assert run.code == (1 if flags else 0), run
    # A hypothesis stops at its first failure, and the loss's verdict includes the contents'.
    assert_judged(run.output("loss-continues"), bool(flags))
    if not flags:
        assert_shown_by_contents(run.output("state-carries-on"), False)
    assert not started()
