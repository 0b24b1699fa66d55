"""Whatever a real process does to files behind the gate, the undo puts back."""

import os
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from chaosmltrain.activity.access import Access
from chaosmltrain.local.gate import behind_gate, why_unavailable
from chaosmltrain.local.keeper import Keeper
from chaosmltrain.local.restoring import restore_files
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


def python(code):
    return shlex.join([sys.executable, "-ISB", "-c", code])


def swap(first, second):
    return python(
        f"import ctypes; assert not ctypes.CDLL(None).renameat2(-100, b'{first}', -100, b'{second}', 2)"
    )


def kept(name):
    return contents(current_run().folder / "files" / name)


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
        "cd job; mkdir step-3; echo 3 > step-3/model.pt; rm -r step-1; ln -s step-3 step-1",
        "rm -r job/step-1; ln -s step-2 job/step-1",
        "mv job/step-1 job/old; ln -s old job/step-1",
        "rm job/latest; mkdir job/latest; echo 3 > job/latest/model.pt",
        "mkdir job/new; echo 3 > job/new/model.pt; rm -r job/new; ln -s step-2 job/new",
        "rm -r job/step-1; touch job/step-1",
        f"mkdir job/new; echo 3 > job/new/other.pt; {swap('job/new', 'job/step-2')}; rm -r job/new",
        f"mkdir job/new; echo 3 > job/new/model.pt; {swap('job/new', 'job/latest')}",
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
        "folder to link to a new save",
        "folder to link to an old save",
        "folder to link to itself",
        "link to folder",
        "new folder to link",
        "folder to file",
        "folders swapped",
        "folder and link swapped",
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


def test_a_file_in_the_projects_own_cache_comes_back():
    write("data_cache", {"index.txt": b"mine"})
    run_behind(Keeper(current_run()), "echo job >> data_cache/index.txt")
    current_run().undo()
    assert contents("data_cache") == {"index.txt": b"mine"}


def test_a_change_that_could_not_be_undone_is_refused():
    with open("huge.pt", "wb") as file:
        file.truncate(8 << 40)  # It is sparse.
    keeper = Keeper(current_run())

    assert run_behind(keeper, ": > huge.pt") != 0
    assert os.path.getsize("huge.pt") == 8 << 40 and "no room for a copy" in keeper.refusal


def test_a_move_from_another_device_over_a_checkpoint(before):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        assert os.stat(other).st_dev != os.stat("job").st_dev
        move = python(f"import shutil; shutil.move('{other}/new', 'job/step-1/model.pt')")
        assert run_behind(Keeper(current_run()), f"echo new > {other}/new; {move}") == 0
        assert Path("job/step-1/model.pt").read_text() == "new\n"

        current_run().undo()

    assert contents("job") == before


def test_a_folder_of_others_in_the_way_holds_up_only_that_name(before):
    run_behind(Keeper(current_run()), "rm -r job/latest job/step-2; mkdir job/latest")
    write("job", {"latest/model.pt": b"mine"})

    (change,) = current_run().undo()

    assert not change.undone and "job/latest (the original is" in change.error
    assert contents("job") == before | {"latest": None, "latest/model.pt": b"mine"}
    shutil.rmtree("job/latest")
    assert current_run().undo()[0].undone and contents("job") == before


@pytest.mark.parametrize(("place", "is_claimed"), [("kv_cache_run", False), (".cache/run", True)])
def test_a_pointer_comes_back_though_its_folder_is_named_like_a_cache(place, is_claimed):
    write(place, {"step-1.pt": b"one", "latest": b"step-1.pt", "latest.txt": b"1"})
    write(".cache/hub", {"refs": b"old"})
    before, keeper = contents(place), Keeper(current_run())
    save = "echo 2 > step-2.pt; echo step-2.pt > latest; rm latest.txt; echo 2 > latest.txt"
    assert run_behind(keeper, f"echo new > .cache/hub/refs; cd {place}; {save}") == 0
    if is_claimed:
        keeper.claim(os.path.realpath(place))

    current_run().undo()

    assert contents(place) == before and contents(".cache/hub") == {"refs": b"new\n"}


def recover_after(keeper, later):
    write("job", later)
    for name in later:
        os.utime(f"job/{name}", (time.time() + 3600,) * 2)
    return restore_files({**keeper.change.data, "runner": "another"}, Access())


def test_a_late_recovery_puts_back_all_but_a_newer_log(before):
    keeper = Keeper(current_run())
    run_behind(keeper, "echo drill > job/last.pt; rm -r job/step-1; echo b >> job/train.log")

    note = recover_after(keeper, {"train.log": b"later", "step-2/eval.log": b"later"})

    assert contents("job") == before | {"train.log": b"later", "step-2/eval.log": b"later"}
    assert "put back 2 files" in note and "train.log in place" in note and "files/earlier" in note
    assert kept("earlier") == {"job": None, "job/train.log": b"a\n"}


@pytest.mark.parametrize("name", ["last.pt", "step-9/model.pt"])
def test_a_late_recovery_leaves_a_training_that_has_gone_on_alone(before, name):
    keeper = Keeper(current_run())
    run_behind(keeper, "echo drill > job/last.pt; rm -r job/step-1")
    write("job", {name: b"a real run"})
    found = contents("job")

    note = recover_after(keeper, {name: b"a real run"})

    assert contents("job") == found
    assert "nothing was put back" in note and name in note and "files/earlier" in note
    assert (kept("earlier")["job/last.pt"], kept("earlier")["job/step-1/model.pt"]) == (b"last", b"one")


def test_in_a_named_folder_only_the_changes_of_a_job_that_saves_there_are_undone(before):
    keeper = Keeper(current_run())
    keeper.keep_whole(os.path.realpath("job"))
    write("job", others := {"notes.txt": b"mine", "train.log": b"edited", "step-2/model.pt": b"tuned"})
    run_behind(
        keeper, "echo 3 > job/step-3.pt; echo 3 > job/last.pt; rm -r job/step-1; echo b >> job/train.log"
    )

    current_run().undo()

    assert contents("job") == before | others and keeper.has_seen_a_save
    originals = {name: content for name, content in kept("earlier").items() if content}
    assert originals == {"job/train.log": b"a\n", "job/step-2/model.pt": b"two"}


def test_a_named_folder_comes_back_whole_if_the_job_leaves_saving_to_another_program(before):
    write("job", {"mlflow.db": b"shared"})
    keeper = Keeper(current_run())
    keeper.keep_whole(os.path.realpath("job"))
    run_behind(keeper, "mkdir -p job/step-3; echo b >> job/train.log")
    subprocess.run(
        "echo 3 > job/step-3/model.pt; rm -r job/step-1; ln -s step-3 job/step-1", shell=True, check=True
    )

    current_run().undo()

    assert contents("job") == before | {"mlflow.db": b"shared"}


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_existing_databases_that_the_job_changed_are_named(journal):
    for name in ("changed.db", "read.db"):
        with closing(sqlite3.connect(name)) as database:
            database.executescript(f"pragma journal_mode={journal}; create table runs (id)")
    keeper = Keeper(current_run())
    job = """import os, sqlite3
work = {"changed.db": "insert into runs values (1)", "read.db": "select * from runs"}
work["new.db"] = "create table runs (id)"
still_open = [sqlite3.connect(name).executescript(script) for name, script in work.items()]
os._exit(0)"""

    assert run_behind(keeper, python(job)) == 0
    assert keeper.not_put_back == {os.path.realpath("changed.db")}


def test_a_program_that_hides_its_memory_is_named():
    job = python(
        "import ctypes; c = ctypes.CDLL(None); c.prctl(15, b'shy'); c.prctl(4, 0); open('last.pt', 'w')"
    )
    drill = f"""import subprocess
from chaosmltrain.local.gate import behind_gate
from chaosmltrain.local.keeper import Keeper
from chaosmltrain.runs.run import Run
keeper = Keeper(run := Run())
behind_gate(lambda: subprocess.run({job!r}, shell=True, check=True), keeper.allows)
print(*keeper.not_put_back, run.undo()[0].note, sep="\\n")"""
    # Nothing is hidden from root.
    as_a_user = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []

    named, note = subprocess.check_output([*as_a_user, sys.executable, "-c", drill], text=True).splitlines()

    assert "`shy`" in named and f"could not keep {named}" in note


@pytest.mark.parametrize(
    ("program", "reason"), [("true", "could not be read"), ("false", "did not get past")]
)
def test_the_gate_is_available_only_if_a_trial_write_is_seen_and_succeeds(monkeypatch, program, reason):
    assert why_unavailable() is None
    monkeypatch.setattr(sys, "executable", shutil.which(program))
    assert reason in why_unavailable()
