import json
import signal
import subprocess
import sys

import pytest

from tests.support.experiments import activity, check, experiment, shell
from tests.support.processes import started
from tests.support.waiting import until

pytestmark = pytest.mark.e2e

# It ignores SIGTERM, and has a child that leaves its session and clears its environment of our token.
STUBBORN = (
    "trap '' TERM; env -u CHAOSMLTRAIN_TRAINING setsid sleep 600 & "
    'i=0; while :; do i=$((i+1)); echo "step $i | loss = 1.$((i%7))"; sleep 0.05; done'
)
START = check("local.actions.start_training", command=STUBBORN)
SUMMARY = check("training.probes.training_summary", timeout=60)
FOR_EVER = activity("training.probes.wait_for_step", step=10**9)
PAUSE = activity("local.actions.pause_training")

MOMENTS = {
    "starting": ("Action: start_training", [FOR_EVER]),
    "waiting": ("Probe: wait_for_step", [FOR_EVER]),
    "in the grace period": (
        "Action: preempt_training",
        [activity("local.actions.preempt_training", grace_period=600)],
    ),
    "paused": ("Probe: wait_for_step", [PAUSE, FOR_EVER]),
    "in a background activity": ("Probe: wait_for_step", [{**FOR_EVER, "background": True}]),
    "in the runner's own pause": ("Pausing after", [{**PAUSE, "pauses": {"after": 600}}]),
}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_signal_leaves_no_process(chaos, moment, number):
    cue, method = MOMENTS[moment]
    run = chaos.start(experiment([START, SUMMARY], method)).await_console(cue).send(number).wait(timeout=90)
    assert run.code != 0, run
    assert not started()
    assert not list(chaos.folder.glob(".chaosmltrain/*/ledger.json"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_leaves_no_process_without_the_control(chaos, number):
    run = chaos.start(experiment([START, SUMMARY], [FOR_EVER], control=False))
    run.await_console("Probe: wait_for_step").send(number).wait()
    assert run.code != 0, run
    assert not started()


def test_sigterm_in_another_tools_action_stops_the_method(chaos, tmp_path):
    method = [shell("slow", "touch began; exec sleep 600"), shell("next", "touch went-on")]
    run = chaos.start(experiment([START], method))
    until((tmp_path / "began").exists)
    assert run.send(signal.SIGTERM).wait().code != 0
    assert not (tmp_path / "went-on").exists()
    assert not started("step")


def killed_run(chaos):
    run = chaos.start(experiment([START, SUMMARY], [PAUSE, FOR_EVER]))
    run.await_console("Probe: wait_for_step").send(signal.SIGKILL).wait()
    assert started("sleep 600")


def test_recover_ends_what_a_killed_runner_left(chaos):
    killed_run(chaos)
    assert "would undo" in chaos("mltrain", "recover", "--dry-run").console
    assert started("sleep 600")
    recovered = chaos("mltrain", "recover")
    assert recovered.code == 0, recovered
    assert not started()
    assert "Nothing to recover" in chaos("mltrain", "recover").console


def test_recover_never_signals_a_process_that_reuses_an_id(chaos, tmp_path):
    killed_run(chaos)
    stranger = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", "stranger"])
    stranger.send_signal(signal.SIGSTOP)
    (ledger,) = tmp_path.glob(".chaosmltrain/*/ledger.json")
    content = json.loads(ledger.read_text())
    content["changes"][-1]["data"]["pids"].append(stranger.pid)
    ledger.write_text(json.dumps(content))
    (state,) = tmp_path.glob(".chaosmltrain/*/*/state.json")
    state.write_text(json.dumps({"pids": [stranger.pid]}))

    assert chaos("mltrain", "recover").code == 0
    assert [(process.pid, process.status()) for process in started()] == [(stranger.pid, "stopped")]
    stranger.kill()
    stranger.wait()


def test_recover_skips_a_live_run_and_keeps_a_damaged_ledger(chaos, tmp_path):
    killed_run(chaos)
    live = experiment([check("local.actions.start_training", command="sleep 601")], [FOR_EVER])
    chaos.start(live).await_console("Probe: wait_for_step")
    damaged = tmp_path / ".chaosmltrain" / "zz" / "ledger.json"
    damaged.parent.mkdir()
    damaged.write_text('{"version": 1, "faults": [')

    recovered = chaos("mltrain", "recover")
    assert recovered.code == 2, recovered
    assert "is damaged" in recovered.console
    assert "still running, skipped" in recovered.console
    assert damaged.exists()
    assert started("sleep 601")
    assert not started("sleep 600")
