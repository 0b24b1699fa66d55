"""What every `chaos mltrain` command promises: its exit code, its files, and no need to write."""

import json
import os
import pty
import shutil
import signal
import subprocess
from pathlib import Path

import click
import pytest

import chaosmltrain
from chaosmltrain.cli import mltrain
from tests.support.chaos import CHAOS
from tests.support.experiments import ROOT
from tests.support.journals import STORED

pytestmark = pytest.mark.e2e

LOG = "step,loss\n1,3\n2,2\n3,1\n"
OLD = "<p>An earlier run passed.</p>"
REPORTS = {"--html": "r.html", "--junit": "r.xml", "--markdown": "r.md", "--json": "r.json"}
OUTPUTS = [word for pair in REPORTS.items() for word in pair]


@pytest.fixture
def installed(chaos, tmp_path_factory):
    """A copy of the package, which `chaos` uses and a test may damage."""
    copy = tmp_path_factory.mktemp("installed") / "chaosmltrain"
    shutil.copytree(Path(chaosmltrain.__file__).parent, copy)
    chaos.env["PYTHONPATH"] = os.pathsep.join([str(copy.parent), os.environ["PYTHONPATH"]])
    return copy


@pytest.fixture
def old_reports():
    for name in REPORTS.values():
        Path(name).write_text(OLD)
    return [Path(name) for name in REPORTS.values()]


def as_a_user(*words):
    """Without root's right to ignore permission bits."""
    drop = (
        ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    )
    return subprocess.run([*drop, *words], capture_output=True, text=True)


@pytest.mark.slow
def test_a_crash_in_any_subcommand_exits_2(chaos, installed):
    for name in mltrain.list_commands(click.Context(mltrain)):
        (installed / f"cli/{name}.py").write_text("1 / 0")
        command = chaos("mltrain", name)
        assert (command.code, "ZeroDivisionError" in command.console) == (2, True), command


def test_a_crash_in_one_output_costs_only_that_one(chaos, installed, old_reports):
    shutil.rmtree(installed / "review/outputs/templates")
    command = chaos("mltrain", "review", STORED, *OUTPUTS)
    assert command.code == 2, command
    assert command.console.startswith("PASS")
    assert "Cannot write 'r.html'" in command.console
    html, junit, markdown, document = (path.read_text() for path in old_reports)
    assert (html, json.loads(document)["status"]) == ("", "pass")
    assert "<testsuites" in junit
    assert "PASS" in markdown


def test_a_crash_before_the_verdict_leaves_no_old_report(chaos, installed, old_reports):
    Path("train.csv").write_text(LOG)
    (installed / "review/inspection/__init__.py").write_text("1 / 0")
    assert chaos("mltrain", "inspect", "train.csv", "--html", "r.html").code == 2
    assert Path("r.html").read_text() == ""


@pytest.mark.parametrize("wrong", [["--margin", "5%"], ["--nodes", "many"]])
def test_a_wrong_argument_leaves_no_old_report(chaos, old_reports, wrong):
    assert chaos("mltrain", "review", STORED, *wrong, *OUTPUTS).code == 2
    assert {path.read_text() for path in old_reports} == {""}


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 2), (signal.SIGKILL, -signal.SIGKILL)])
def test_an_interrupted_review_is_no_fail_and_leaves_no_old_report(chaos, old_reports, number, code):
    os.mkfifo("journal.json")
    command = chaos.spawn("mltrain", "review", "journal.json", *OUTPUTS)
    with open("journal.json", "w"):  # It opens once the review does, which then waits for the content.
        command.send(number)
    assert command.wait().code == code, command
    assert {path.read_text() for path in old_reports} == {""}


def test_an_old_report_that_is_read_only_is_replaced(old_reports):
    Path("r.json").chmod(0o444)
    assert as_a_user(CHAOS, "--no-version-check", "mltrain", "review", "gone.json", *OUTPUTS).returncode == 2
    assert json.loads(Path("r.json").read_text())["status"] == "unreadable"


@pytest.mark.parametrize("path", ["train.csv", "*.csv", ".", "another.csv"])
def test_inspect_never_overwrites_a_log(chaos, path):
    Path("train.csv").write_text(LOG)
    command = chaos("mltrain", "inspect", path, "--html", "train.csv")
    assert (command.code, Path("train.csv").read_text()) == (2, LOG), command
    assert "Refusing to overwrite" in command.console


def test_the_commands_that_only_read_work_in_a_read_only_folder(tmp_path):
    Path("train.csv").write_text(LOG)
    tmp_path.chmod(0o555)
    assert as_a_user("touch", "proof").returncode == 1
    for words in (
        ["inspect", "."],
        ["review", STORED],
        ["audit", ROOT / "deploy/demo-job.yaml", "--save-time", "5s"],
        ["recover", "--dry-run"],
        ["new", "--list"],
    ):
        done = as_a_user(CHAOS, "--no-version-check", "mltrain", *words)
        assert (done.returncode, done.stderr) == (0, ""), words


def test_unpack_works_from_an_editable_install_too(chaos):
    assert chaos("mltrain", "unpack", "files").code == 0
    assert sorted(os.listdir("files")) == ["deploy", "examples", "experiments"]
    assert Path("files/deploy/rbac.yaml").read_bytes() == (ROOT / "deploy/rbac.yaml").read_bytes()


def test_no_color_and_a_narrow_encoding_are_respected():
    ours, theirs = pty.openpty()
    env = {**os.environ, "NO_COLOR": "1", "PYTHONIOENCODING": "latin-1"}
    done = subprocess.run(
        [CHAOS, "--no-version-check", "mltrain", "review", "訓.json"], stdout=theirs, env=env
    )
    assert done.returncode == 2
    os.close(theirs)
    assert os.read(ours, 4096).startswith(b"UNREADABLE ?.json")
    os.close(ours)


def test_the_runner_keeps_its_log_for_its_own_commands_and_when_asked(chaos):
    assert chaos("--log-file", "asked.log", "mltrain", "review", STORED).code == 0
    assert [path.name for path in Path().glob("*.log")] == ["asked.log"]
    assert chaos("info", "core").code == 0
    assert Path("chaostoolkit.log").exists()
