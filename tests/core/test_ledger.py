import json
import shutil
from pathlib import Path

import pytest
from chaoslib.exceptions import ActivityFailed

import chaosmltrain
from chaosmltrain.activity.messages import Problem
from chaosmltrain.faults.actions import undo_faults
from chaosmltrain.local.actions import pause_training, start_training
from chaosmltrain.runs.ledger import Ledger
from tests.support.processes import started

STORED = Path(__file__).parent / "ledger-v1.json"


def test_a_stored_version_1_ledger_opens_whole(tmp_path):
    stored = json.loads(STORED.read_text())
    ledger = Ledger(tmp_path / stored["run_id"])
    ledger.folder.mkdir()
    shutil.copy(STORED, ledger.path)
    ledger.load()
    for kind in ("faults", "changes"):
        for was, now in zip(stored[kind], ledger.content()[kind], strict=True):
            assert was.items() <= now.items()


def test_a_newer_format_is_refused_and_kept(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.path.write_text('{"version": 99}')
    with pytest.raises(Problem, match="format version 99"):
        ledger.load()


def test_the_ledger_holds_no_command_or_environment():
    with chaosmltrain.run() as run:
        start_training(["sh", "-c", "sleep 600", "word-in-command"], env={"TOKEN": "word-in-env"})
        pause_training(secrets={"key": "word-in-secret"})
        written = "".join(path.read_text() for path in run.folder.rglob("*") if path.is_file())
    assert "local.pause" in written
    assert "word-in" not in written


def test_undo_is_newest_first_and_harmless_to_repeat():
    start_training("sleep 600")
    pause_training()
    assert undo_faults()["undone"] == ["paused 1 process", "started the training 'training'"]
    assert undo_faults()["undone"] == []
    assert not started()


def test_two_runs_in_one_folder_keep_apart():
    with chaosmltrain.run():
        start_training("sleep 600")
        with chaosmltrain.run():
            start_training("sleep 601")
        assert started("sleep 600")
        assert not started("sleep 601")


def test_an_exception_in_a_block_still_undoes():
    with pytest.raises(ActivityFailed, match="already paused"), chaosmltrain.run():
        start_training("sleep 600")
        pause_training()
        pause_training()
    assert not started()
