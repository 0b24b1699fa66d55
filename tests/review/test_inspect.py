"""`chaos mltrain inspect`, on the files of a real drill and on small made ones."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest

from tests.support.experiments import shipped
from tests.support.manual import chaos_commands

pytestmark = pytest.mark.e2e


def write_log(path, steps, loss=lambda step: 1.0, name="loss"):
    chance = random.Random(steps[0])
    rows = [f"{step},{loss(step) + chance.gauss(0, 0.01):.5f}" for step in steps]
    Path(path).write_text("\n".join([f"step,{name}", *rows, ""]))


def inspect(chaos, *words):
    command = chaos("mltrain", "inspect", "--json", *words)
    return command.code, json.loads(command.console)


@pytest.mark.slow
def test_the_files_of_a_real_drill(chaos):
    assert chaos.run(shipped("local/preemption.json"), timeout=90).code == 0
    shutil.copytree(next(Path().glob(".chaosmltrain/*/checkpoints")), "runs/llm/checkpoints")
    shutil.copy(next(Path().glob(".chaosmltrain/*/*/output.log")), "runs/llm/train.log")
    shown, _, as_json = commands = [chaos(*words) for words in chaos_commands("inspect.md")]
    assert [command.code for command in commands] == [0, 0, 0], commands
    for part in ("in 2 attempts", "o attempt 2", "1: PASS", "weights, optimizer", "a resume picks this"):
        assert part in shown.console
    found = json.loads(as_json.console)
    assert (found["logs"][0]["paths"], found["checkpoints"][0]["path"]) == (["runs/llm"], "runs/llm")
    assert all(part in Path("report.html").read_text() for part in ("attempt 2", "pin saved", "came back"))

    newest = max(Path("runs/llm/checkpoints").glob("*.safetensors"))
    os.truncate(newest, newest.stat().st_size // 2)
    for file in newest.parent.iterdir():
        os.utime(file, (1e9, 1e9))
    torn = chaos("mltrain", "inspect", "runs/llm")
    assert torn.code == 1, torn
    assert "INCOMPLETE" in torn.console
    assert f"A resume would pick checkpoints/{newest.name}" in torn.console


@pytest.mark.slow
def test_a_restart_between_two_files_is_judged(chaos):
    write_log("job-1.csv", range(1, 300), lambda step: 1 + 4 * 0.9**step)
    write_log("job-2.csv", range(251, 500), lambda step: 1 + 4 * 0.9 ** (step - 250))
    code, found = inspect(chaos, "job-1.csv", "job-2.csv")
    assert (code, found["cause"], found["checkpoints"]) == (1, "weights_not_restored", [])


@pytest.mark.slow
def test_a_restart_that_cannot_be_judged_yet(chaos):
    write_log("job-1.csv", range(1, 300))
    write_log("job-2.csv", range(310, 311))
    code, found = inspect(chaos, "job-*.csv", "--restart-step", "299")
    assert (code, found["status"]) == (3, "inconclusive"), found["reason"]


def test_a_log_is_not_taken_for_a_checkpoint_and_is_drawn_to_scale(chaos):
    Path("train.csv").write_text("step,loss\n1,3\n2,2\n3,1\n")
    command = chaos("mltrain", "inspect", "train.csv")
    assert command.code == 0, command
    assert command.console.startswith("Log: train.csv"), "a probe's own result was logged"
    assert "Checkpoints" not in command.console
    assert "3 |*\n" in command.console
    assert f"1 |{'*':>60}\n" in command.console


def test_one_bad_path_is_no_pass_and_does_not_hide_the_rest(chaos):
    write_log("train.csv", range(1, 50))
    Path("empty").mkdir()
    Path("job-1.log").touch()
    code, found = inspect(chaos, "train.csv", "empty", "typo", "job-*.log")
    assert (code, found["status"], len(found["logs"])) == (2, "unreadable", 1)
    empty, typo, pattern = (each["reason"] for each in found["unreadable"])
    assert "is empty" in empty
    assert typo.endswith("typo does not exist.")
    assert pattern.endswith("job-*.log is empty.")


@pytest.mark.slow
def test_the_wrong_metric_lists_the_right_ones_as_plain_text(chaos):
    write_log("train.csv", range(1, 50), name="<b>cost\x1b[2J")
    command = chaos("mltrain", "inspect", "train.csv", "--metric", "nll", "--html", "report.html")
    assert command.code == 2
    assert "cost" in command.console
    assert "<b>cost" not in Path("report.html").read_text()
