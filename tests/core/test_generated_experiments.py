"""experiments/ is written by tools/experiments.py."""

import os
import shutil
import subprocess
import sys

from tests.support.experiments import ROOT


def tool(*words, folder):
    env = {**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{os.environ['PYTHONPATH']}"}
    command = [sys.executable, "-m", "tools.experiments", *words]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_the_shipped_experiments_are_current():
    checked = tool("--check", folder=ROOT)
    assert checked.returncode == 0, checked.stderr


def test_the_check_names_an_edited_a_missing_and_a_stray_file_and_writing_deletes_none(tmp_path):
    local = shutil.copytree(ROOT / "experiments", tmp_path / "experiments") / "local"
    (local / "preemption.json").write_text("{}")
    (local / "mid-save.json").rename(local / "mine.json")
    checked = tool("--check", folder=tmp_path)
    assert checked.returncode == 1
    named = [line.split()[0] for line in checked.stderr.splitlines()]
    assert named == [f"experiments/local/{name}.json" for name in ("preemption", "mid-save", "mine")]
    assert (local / "preemption.json").read_text() == "{}"

    assert tool(folder=tmp_path).returncode == 1
    (local / "mine.json").unlink()
    assert tool("--check", folder=tmp_path).returncode == 0
