"""Whatever a real process does to files behind the gate, the undo puts back."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from chaosmltrain.activity.access import Access
from chaosmltrain.local.gate import behind_gate
from chaosmltrain.local.keeper import Keeper
from chaosmltrain.local.restoring import LIST, restore_files
from chaosmltrain.runs.current import current_run
from tests.support.checkpoints import write
from tests.support.drills import contents


@pytest.fixture
def before():
    write(
        "job", {"step-1/model.pt": b"one", "step-2/model.pt": b"two", "last.pt": b"last", "train.log": b"a\n"}
    )
    os.link("job/last.pt", "job/twin.pt")
    os.symlink("step-2", "job/latest")
    os.symlink("job", "shortcut")
    return contents("job")


def run_behind(keeper, script):
    return behind_gate(lambda: subprocess.Popen(["sh", "-ec", script]), keeper.allows).wait()


@pytest.mark.parametrize(
    "script",
    [
        "echo new > job/last.pt; echo b >> job/train.log",
        "echo new > shortcut/latest/model.pt; truncate -s 1 job/step-1/model.pt",
        "rm -r job",
        "cd job; mkdir .draft; echo 3 > .draft/model.pt; mv .draft step-3; rm -r step-1; ln -sfn step-3 "
        "latest",
        "mv job/step-2 job/old; echo new > job/old/model.pt; mkdir job/step-2; echo new > "
        "job/step-2/model.pt",
        "echo new > job/draft; mv job/draft job/last.pt; rm job/twin.pt; mkdir job/twin.pt; touch "
        "job/twin.pt/x",
        "mkdir job/train.log || echo new > job/train.log",
        "ln job/step-1/model.pt job/best.pt; echo new > job/best.pt",
        "touch 'job/a\nb' \"job/$(printf '\\377')\"; rm job/latest; mkdir job/latest; touch job/latest/x",
    ],
    ids=[
        "in place",
        "through links",
        "all gone",
        "rotated",
        "moved",
        "replaced",
        "after a failure",
        "new link",
        "odd names",
    ],
)
def test_every_byte_comes_back(before, script):
    assert run_behind(Keeper(current_run()), script) == 0
    assert contents("job") != before

    assert all(change.undone for change in current_run().undo())
    assert contents("job") == before


def test_what_the_job_wrote_is_set_aside_and_what_others_wrote_stays(before):
    run_behind(
        Keeper(current_run()),
        "mkdir -p job/step-3 .cache/hub; echo 3 > job/step-3/model.pt; touch .cache/hub/x",
    )
    write("job", {"step-3/notes.txt": b"mine", "train.log": b"edited"})

    current_run().undo()

    assert contents("job") == before | {"step-3": None, "step-3/notes.txt": b"mine", "train.log": b"edited"}
    assert (current_run().folder / "files/written/job/step-3/model.pt").read_bytes() == b"3\n"
    assert os.path.exists(".cache/hub/x")


def test_a_change_that_could_not_be_undone_is_refused():
    with open("huge.pt", "wb") as file:
        file.truncate(8 << 40)  # It is sparse.
    keeper = Keeper(current_run())

    assert run_behind(keeper, ": > huge.pt") != 0
    assert os.path.getsize("huge.pt") == 8 << 40 and "no room for a copy" in keeper.refusal


def test_a_late_recovery_leaves_newer_work_alone(before):
    keeper = Keeper(current_run())
    run_behind(keeper, "echo drill > job/last.pt")
    Path("job/last.pt").write_text("a real run")
    os.utime("job/last.pt", (time.time() + 3600,) * 2)

    note = restore_files({**keeper.change.data, "runner": "another"}, Access())

    assert "left as they are" in note and LIST in note
    assert Path("job/last.pt").read_text() == "a real run"
