"""Whatever a file holds, reading it ends soon with a fingerprint, and runs nothing."""

import os
import pickle
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.checkpoints import torch_file, write
from tests.support.values import GRID, SAMPLES, fingerprint_anyway

REAL = [
    *("zip.pt", "legacy.pt", "model.safetensors", "dcp_2", "zero3_on_1/global_step3", "tf_keras"),
    *("xgboost_2.json", "xgboost_3.ubj", "lightgbm_2.txt"),
]
MADE = {
    "stored.npz": lambda name: np.savez(name, w=GRID, step=1, state={"a": GRID}),
    "packed.npz": lambda name: np.savez_compressed(name, w=GRID, step=1),
    "w.npy": lambda name: np.save(name, GRID.T),
    "model.pkl": lambda name: Path(name).write_bytes(pickle.dumps({"w": GRID, "step": np.int64(1)})),
}


@pytest.mark.parametrize("name", [*REAL, *MADE])
def test_any_damage(name):
    if name in MADE:
        MADE[name](name)
    else:
        (shutil.copytree if (SAMPLES / name).is_dir() else shutil.copy)(SAMPLES / name, name)
    paths = sorted(Path(name).iterdir()) if Path(name).is_dir() else [Path(name)]
    whole = fingerprint_anyway(name)
    patches = st.none() | st.binary(min_size=1, max_size=4) | st.just(b"\xff" * 7 + b"\x7f")

    @settings(max_examples=10, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(paths), st.integers(-2000, 12_000), patches)
    def check(path, at, patch):
        content = path.read_bytes()
        at %= len(content)
        path.write_bytes(content[:at] + (patch + content[at + len(patch) :] if patch else b""))
        try:
            found = fingerprint_anyway(name)
        finally:
            path.write_bytes(content)
        assert found.problem or len(found.tensors) <= len(whole.tensors)

    check()


class Runs:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_a_pickle_that_would_run_code_runs_nothing():
    write("job", {"a.pt": torch_file(x=Runs()), "b.pkl": pickle.dumps({"x": Runs()})})
    np.savez("job/c.npz", x=np.array([Runs()]))
    np.save("job/d.npy", {"x": Runs()})
    assert list(fingerprint_anyway("job").words.values()) == ["ran"] * 4
    assert not os.path.exists("ran")


def shared(levels):
    node = {"leaf": 1.0}
    for _ in range(levels):
        node = [node] * 10
    return node


def under_long_keys(value):
    for _ in range(20):
        value = {"k" * 1000: value}
    return value


BOMBS = {
    "shared references": pickle.dumps(shared(20)),
    "a list in itself": b"\x80\x02]q\x00h\x00a.",
    "nesting": b"\x80\x02N" + b"\x85" * 3000 + b".",
    "long names": pickle.dumps(under_long_keys([None] * 20_000)),
    "a name that doubles": b"\x80\x04\x8c\x01a" + b"2\x93" * 60 + b".",
    "copied arguments": b"\x80\x02(" + b"N" * 10_000 + b"tq\x00" + b"Nh\x00R" * 100_000 + b".",
    "a length beyond the file": b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little") + b".",
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_takes_little_memory(name):
    write(".", {"model.pkl": BOMBS[name]})
    tracemalloc.start()
    try:
        found, peak = fingerprint_anyway("model.pkl"), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30e6 and len(found.numbers) <= 1


def test_json_that_is_nested_too_deeply():
    write(".", {"state.json": "[" * 100_000})
    assert fingerprint_anyway("state.json").problem == "state.json is beyond the limits of what is read"
