import json
import subprocess
import sys

import pytest

from chaosmltrain.activity.results import RunnerResult
from chaosmltrain.review import review
from tests.support.experiments import ROOT, activity, check, experiment

pytestmark = pytest.mark.e2e


def test_the_runner_lists_the_extension(chaos):
    assert "chaostoolkit-mltrain" in chaos("info", "extensions").console


def test_init_builds_an_experiment_from_the_discovery(chaos, tmp_path):
    assert chaos("discover", "--no-install", "chaostoolkit-mltrain").code == 0
    activities = json.loads((tmp_path / "discovery.json").read_text())["activities"]
    actions = [activity for activity in activities if activity["type"] == "action"]
    assert {"start_training", "loss_continuity", "undo_faults"} <= {each["name"] for each in activities}

    number, chosen = next((n, a) for n, a in enumerate(activities, 1) if a["name"] == "preempt_training")
    assert chosen in actions
    defaults = [""] * (len(chosen["arguments"]) - 3)
    answers = ["Drill", "n", "y", str(number), "y", "5s", *defaults, "n", "n"]
    made = chaos("init", typed="\n".join(answers) + "\n")
    assert made.code == 0, made
    (action,) = json.loads((tmp_path / "experiment.json").read_text())["method"]
    assert action["provider"]["arguments"]["grace_period"] == "5s"
    assert chaos("validate", "experiment.json").code == 0


def test_the_plugin_imports_nothing_heavy():
    script = "import sys, chaosmltrain.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"numpy", "psutil", "kubernetes", "google.auth", "jinja2"}


def test_every_shipped_experiment_is_valid():
    from chaoslib.experiment import ensure_experiment_is_valid

    paths = list((ROOT / "experiments").rglob("*.json"))
    assert paths
    for path in paths:
        ensure_experiment_is_valid(json.loads(path.read_text()))


@pytest.mark.parametrize("tolerance", ["pass", True])
@pytest.mark.parametrize(("bug", "code"), [("none", 0), ("weights_not_restored", 1)])
def test_a_tolerance_as_init_writes_it_works_without_the_control(chaos, tolerance, bug, code):
    command = f"chaosmltrain-demo --step-seconds 0.005 --bug {bug}"
    hypothesis = [
        check("local.actions.start_training", tolerance, command=command),
        check("training.probes.loss_continuity", tolerance),
    ]
    method = [activity("training.probes.wait_for_step", step=70), activity("local.actions.preempt_training")]
    run = chaos.run(experiment(hypothesis, method, control=False))
    assert (run.code, len(run.journal["run"])) == (code, 2), run
    assert review(run.journal)["status"] == ("fail" if code else "pass")


@pytest.mark.parametrize("status", ["pass", "fail", "inconclusive"])
def test_text_and_booleans_accept_one_status_each(status):
    output = RunnerResult(status=status)
    accepting = [
        each
        for each in ("pass", '["pass"]', True, "fail", False, "inconclusive", "", "yes", 1)
        if output == each
    ]
    assert accepting == {"pass": ["pass", '["pass"]', True], "fail": ["fail", False]}.get(
        status, ["inconclusive"]
    )
