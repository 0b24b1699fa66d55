"""NumPy's own files, and its arrays in pickles."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from chaosmltrain.checkpoint.probes import latest_checkpoint
from tests.support.values import GRID, fingerprint, values

ARRAYS = {"w": GRID, "fortran": np.asfortranarray(GRID), "half": GRID.astype("f2"), "optimizer.v": GRID[::2]}
EXPECTED = {name: array.tolist() for name, array in ARRAYS.items()}
NOT_READ = {"big_endian": GRID.astype(">f4"), "records": np.zeros(3, "i4,f4"), "text": np.array(["a", "b"])}


def summary(path):
    found = latest_checkpoint(path, settle=0)
    return [found[key] for key in ("status", "format", "step", "holds")]


def save_folder(folder, **arrays):
    os.makedirs(folder)
    for name, array in arrays.items():
        np.save(f"{folder}/{name}.npy", array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(save):
    save("model.npz", **ARRAYS, **NOT_READ, step=7, scheduler={"last_epoch": np.int64(6)})
    found = fingerprint(".")
    assert (values(found), found.numbers) == (EXPECTED, {"step": 7, "scheduler/last_epoch": 6})
    assert summary(".") == ["pass", "numpy", 7, ["weights", "optimizer"]]


def test_large_arrays_give_the_same_slices_packed_or_not():
    array = np.random.default_rng(0).normal(size=30_000)
    np.savez("stored.npz", w=array)
    np.savez_compressed("packed.npz", w=array, huge=np.zeros(2_100_000))
    stored, packed = fingerprint("stored.npz"), fingerprint("packed.npz")
    assert np.array_equal(stored.samples["w"].values, packed.samples["w"].values)
    assert np.isin(stored.samples["w"].values, array).all()
    assert (packed.tensors, packed.problem) == (
        {"w", "huge"},
        "the large arrays in packed.npz are compressed",
    )


def test_a_folder_of_arrays():
    save_folder("out/step_9", **ARRAYS, step=7, w1=GRID, w2=GRID + 1)
    found = fingerprint("out")
    assert values(found) == EXPECTED | {"w1": GRID.tolist(), "w2": (GRID + 1).tolist()}
    assert (found.numbers, summary("out")) == ({"step": 7}, ["pass", "numpy", 7, ["weights", "optimizer"]])
    for length in (200, 60, 3):
        os.truncate("out/step_9/w.npy", length)
        assert summary("out")[0] == "fail"


def test_predictions_are_no_checkpoint():
    save_folder("out/ckpt/step_1", w=GRID)
    save_folder("out/ckpt/eval_step_2", labels=GRID)
    save_folder("out/samples/step_2", images=GRID)
    assert latest_checkpoint("out")["name"] == "ckpt/step_1"


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_in_a_pickle(protocol):
    content = ARRAYS | NOT_READ | {"step": np.int32(7), "lr": np.float64(0.5), "none": np.zeros(0)}
    Path("model.pkl").write_bytes(pickle.dumps(content, protocol))
    found = fingerprint("model.pkl")
    assert (values(found), found.numbers, found.problem) == (EXPECTED, {"step": 7, "lr": 0.5}, None)
