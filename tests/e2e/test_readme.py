import json
import re
import subprocess
import sys

import pytest

from tests.support.experiments import ROOT, activity, check, experiment
from tests.support.processes import started

pytestmark = pytest.mark.e2e


def snippet(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


@pytest.mark.slow
def test_the_drill_prints_what_is_shown(chaos):
    command, *shown = snippet("console").splitlines()
    run = chaos(*command.split()[2:])
    assert run.code == 1, run
    # Lines with a number differ from run to run.
    assert [line for line in shown if not re.search(r"\d", line) and line not in run.console] == [], run


def test_the_python_drill_passes():
    subprocess.run([sys.executable, "-c", snippet("python")], check=True)
    assert not started()


def test_the_pasted_probe_catches_a_broken_resume(chaos):
    command = "chaosmltrain-demo --bug weights_not_restored"
    start = check("local.actions.start_training", command=command, output="runs/train.log")
    method = [activity("training.probes.wait_for_step", step=120), activity("local.actions.preempt_training")]
    run = chaos.run(experiment([start, json.loads(snippet("json"))], method, control=False))
    assert (run.code, run.output("loss-continues")["cause"]) == (1, "weights_not_restored"), run
