"""A copy of a checkpoint with NaN for the optimizer's state, and for nothing else."""

import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Problem
from chaosmltrain.checkpoint.blanking import blanked
from chaosmltrain.saves.catalog import survey
from chaosmltrain.saves.model import Layout
from tests.support.checkpoints import Tensor, torch_file
from tests.support.states import safetensors
from tests.support.values import SAMPLES, fingerprint_anyway

WEIGHTS, MOMENT = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


def newest(path):
    return survey(str(path), Access(), Layout()).newest


def blank_names(path):
    return {name for name, each in fingerprint_anyway(path).samples.items() if np.isnan(each.values).all()}


@pytest.mark.parametrize(
    "sample", ["torch", "torch_legacy", "lightning", "huggingface", "deepspeed", "dcp", "keras"]
)
def test_a_real_checkpoint_loses_its_optimizer_and_nothing_else(sample, tmp_path):
    checkpoint = newest(shutil.copytree(SAMPLES.parent / sample, tmp_path / "run"))
    before = fingerprint_anyway(checkpoint.path)
    for original, copy in blanked(checkpoint, tmp_path / "blank").items():
        assert Path(original).read_bytes() != copy.read_bytes()
        if zipfile.is_zipfile(copy) and sample != "dcp":
            with zipfile.ZipFile(copy) as archive:
                assert archive.testzip() is None
        copy.replace(original)
    after = fingerprint_anyway(checkpoint.path)
    changed = {
        name for name, old in before.samples.items() if (old.values != after.samples[name].values).any()
    }
    assert changed == blank_names(checkpoint.path) == before.samples_of("optimizer").keys() != set()
    assert after.numbers == before.numbers


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("step_5.npz", lambda path, state: np.savez(path, **state)),
        ("step_5.npz", lambda path, state: np.savez_compressed(path, **state)),
        ("step_5.pkl", lambda path, state: path.write_bytes(pickle.dumps(state))),
        ("step_5.safetensors", lambda path, state: path.write_bytes(safetensors(state, {}))),
    ],
)
def test_weights_under_an_optimizer_are_spared(name, save, tmp_path):
    spared = {
        "model/fc.weight": WEIGHTS,
        "optimizer/0/z": MOMENT + 1,
        "optimizer/master_params/0": MOMENT + 2,
        "optimizer/0/anchor": WEIGHTS * np.float32(1.01),
        "optimal_head.weight": MOMENT + 3,
    }
    save(tmp_path / name, spared | {"optimizer/fc.weight": MOMENT})
    (copy,) = blanked(newest(tmp_path), tmp_path / "blank").values()
    assert blank_names(copy) == {"optimizer/fc.weight"}
    if name.endswith(".npz"):
        with np.load(copy) as loaded:
            assert all((loaded[key] == value).all() for key, value in spared.items())
            assert np.isnan(loaded["optimizer/fc.weight"]).all()


def test_it_refuses_what_it_cannot_blank_safely(tmp_path):
    (tmp_path / "step_5.pt").write_bytes(torch_file({"optimizer": {"exp_avg": Tensor()}, "ema": Tensor()}))
    for path, clause in [
        (tmp_path, "weights cannot be told"),
        (SAMPLES / "zip.pt", "holds no tensor"),
        (SAMPLES / "tf_slots", "format cannot be rewritten"),
        (SAMPLES.parent / "orbax_marked", "format cannot be rewritten"),
    ]:
        with pytest.raises(Problem, match=clause):
            blanked(newest(path), tmp_path / "blank")
    assert not (tmp_path / "blank").exists()


def test_it_never_writes_over_an_original(tmp_path):
    np.savez(path := tmp_path / "step_5.npz", weights=WEIGHTS, opt_m=MOMENT)
    content = path.read_bytes()
    with pytest.raises(Problem, match="cannot be copied"):
        blanked(newest(tmp_path), tmp_path)
    assert path.read_bytes() == content
