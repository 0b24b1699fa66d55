import json
import os
import pty
import subprocess

import pytest
from click.testing import CliRunner

from chaosmltrain.cli import mltrain
from chaosmltrain.drills import templates
from tests.support.chaos import CHAOS
from tests.support.experiments import ROOT

LOCAL = ["local", "--command", "chaosmltrain-demo --checkpoints out", "--checkpoints", "out"]


def new(*words):
    return CliRunner().invoke(mltrain, ["new", *words])


@pytest.mark.e2e
def test_a_new_local_experiment_passes(chaos):
    assert chaos("mltrain", "new", *LOCAL).code == 0
    run = chaos.run("experiment.json")
    assert run.code == 0, run


@pytest.mark.e2e
def test_a_terminal_is_asked_for_what_is_missing(tmp_path):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"local\npython 'my train.py'\nout\n")
    subprocess.run([CHAOS, "--no-version-check", "mltrain", "new"], stdin=terminal, check=True)
    os.close(keyboard)
    os.close(terminal)
    written = json.loads((tmp_path / "experiment.json").read_text())["configuration"]
    assert (written["command"], written["checkpoints"]) == ("python 'my train.py'", "out")


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        (LOCAL[:3], "--checkpoints is needed"),
        ([*LOCAL, "--timeout", "soon"], "`timeout` must be a duration"),
        ([*LOCAL, "--workload", "job/a"], "no variable 'workload'"),
        ([*LOCAL, "--var", "workers"], "--var takes NAME=VALUE"),
        ([*LOCAL, "--scenario", "../x"], "own-trainer, preemption"),
        ([*LOCAL, "-o", "gone/x.json"], "Cannot write gone/x.json"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, words, sentence):
    refused = new(*words)
    assert refused.exit_code == 2
    assert sentence in refused.output
    assert not list(tmp_path.iterdir())


def test_an_existing_file_is_kept(tmp_path):
    (tmp_path / "experiment.json").write_text("mine")
    assert new(*LOCAL).exit_code == 2
    assert (tmp_path / "experiment.json").read_text() == "mine"
    assert new(*LOCAL, "--force").exit_code == 0


ANSWERS = {"workload": "jobset/llm", "checkpoints": "gs://runs/llm", "gcp_zone": "us-east1-b"}


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("experiments/*/*.json")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_every_scenario_is_the_shipped_experiment_with_the_answers_in_it(tmp_path, path):
    shipped, platform = json.loads(path.read_text()), path.parent.name
    answers = {name: ANSWERS.get(name, "mine") for name in templates.missing(platform, shipped, {})}
    made = new(
        platform, "--scenario", path.stem, *(f"--var={name}={value}" for name, value in answers.items())
    )
    assert made.exit_code == 0, made.output
    shipped["configuration"].update(answers)
    assert json.loads((tmp_path / "experiment.json").read_text()) == shipped
