"""The samples are Orbax's own, from samples/make_orbax.py. Larger arrays are written by TensorStore."""

import json
import shutil
import sys
import tracemalloc
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
import tensorstore as ts
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from chaosmltrain.activity.access import Access
from chaosmltrain.saves import roles
from chaosmltrain.saves.model import Checkpoint
from chaosmltrain.saves.values.fingerprint import take
from chaosmltrain.storage import open_store
from tests.support.checkpoints import write

SAMPLES = Path(__file__).parent / "samples" / "orbax"
LAYOUTS = ("ocdbt", "ocdbt_zarr3", "plain", "plain_zarr3")
MANIFEST_MAGIC, NODE_MAGIC = bytes.fromhex("0cdb3a2a"), bytes.fromhex("0cdb20de")


def fingerprint(path):
    store = open_store(str(path), Access())
    return take(Checkpoint("7", str(path), "orbax", 0, tuple(store.walk(str(path)))), store)


def save(folder, arrays, chunks=None, packing="zstd", **config):
    database = {"driver": "ocdbt", "base": f"file://{folder}/", "config": config}
    for name, array in arrays.items():
        metadata = {"compressor": packing and {"id": packing, "level": 1}, "chunks": chunks or array.shape}
        spec = {"driver": "zarr", "kvstore": database, "path": name, "metadata": metadata}
        ts.open(spec, create=True, dtype=array.dtype, shape=array.shape).result().write(array).result()
    return folder


def framed(magic, body):
    packed = zstandard.compress(body)
    frame = magic + (len(packed) + 18).to_bytes(8, "little") + b"\0\1" + packed
    return frame + google_crc32c.value(frame).to_bytes(4, "little")


def varints(*numbers):
    return b"".join(bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varints(n >> 7) for n in numbers)


def manifest(path, length):
    """One version, whose root is the whole file at `path`."""
    config = bytes(16) + varints(0, 1024, 10**8, 4, 0)
    version = varints(1, 1, 0, 0, 0, length, 1, length, 0) + bytes([1] * 8)
    return framed(MANIFEST_MAGIC, config + varints(1, len(path), 0) + path.encode() + version + b"\0")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_values_are_what_orbax_wrote(layout):
    found = fingerprint(SAMPLES / layout / "7")
    assert (found.problem, found.listed_share) == (None, 1)
    assert found.numbers == {"state/step": 7, "state/opt_state/count": 1, "data_iter/position": 3}
    assert found.samples_of(roles.WEIGHTS) and found.samples_of(roles.OPTIMIZER)
    assert found.numbers_of(roles.LOADER)
    kernel, counted = found.samples["state/params/kernel"], np.arange(32)
    assert (kernel.shape, kernel.dtype, list(kernel.values)) == ((4, 8), "bfloat16", list(counted))
    assert list(found.samples["state/opt_state/mu/kernel"].values) == list(counted / 2)
    assert list(found.samples["state/opt_state/nu/kernel"].values) == list(counted**2 / 4)
    table = found.samples["state/params/table"]
    assert table.shape == (160, 128)
    assert (np.diff(table.values.reshape(4, -1)) % 13 == 1).all()
    assert (table.values == fingerprint(SAMPLES / "plain" / "7").samples["state/params/table"].values).all()


@pytest.mark.parametrize(
    ("chunks", "packing"), [((7, 50, 33), "zstd"), ((30, 9, 33), None), ((4, 16, 10), "gzip")]
)
def test_any_sharding_gives_the_same_elements(tmp_path, chunks, packing):
    arrays = {"w": np.arange(30 * 50 * 33, dtype="float32").reshape(30, 50, 33)}
    whole = fingerprint(save(tmp_path / "whole", arrays)).samples["w"].values
    # Such small nodes make a tree of several levels.
    sharded = save(tmp_path / "sharded", arrays, chunks, packing, max_decoded_node_bytes=300)
    assert (np.diff(whole.reshape(4, -1)) == 1).all()
    assert (fingerprint(sharded).samples["w"].values == whole).all()


def test_only_the_start_of_a_large_chunk_leaves_the_bucket(tmp_path, gcs):
    large = np.random.default_rng(0).random((2000, 1000), "float32")
    gcs.put_folder(save(tmp_path / "7", {"w": large, "step": np.array(7)}), "gs://runs/7")
    found = fingerprint("gs://runs/7")
    assert (found.problem, found.numbers) == (None, {"step": 7})
    assert found.samples["w"].values.tobytes() in large.tobytes()
    assert len(gcs.downloads) <= 5
    assert gcs.bytes_sent < 500_000


@pytest.mark.parametrize("library", ["tensorstore", "zstandard"])
def test_without_the_extra_it_says_what_to_install(monkeypatch, library):
    monkeypatch.setitem(sys.modules, library, None)
    found = fingerprint(SAMPLES / "ocdbt" / "7")
    assert "pip install 'chaostoolkit-mltrain[orbax]'" in found.problem
    assert found.numbers == {"data_iter/position": 3}


def test_a_lost_chunk_does_not_pass_for_zeros(tmp_path):
    folder = Path(shutil.copytree(SAMPLES / "plain" / "7", tmp_path / "7"))
    (folder / "state" / "opt_state.nu.kernel" / "0.0").unlink()
    found = fingerprint(folder)
    assert "is not stored" in found.problem
    assert found.tensors - found.samples.keys() == {"state/opt_state/nu/kernel"}


def test_a_manifest_cannot_lead_out_of_the_checkpoint(tmp_path):
    (root,) = (SAMPLES / "ocdbt" / "7" / "state" / "d").iterdir()
    node = root.read_bytes()
    write(tmp_path, {"node": node, "7/node": node})
    for path, is_listed in (("node", True), ("../node", False), (f"{tmp_path}/node", False)):
        write(tmp_path, {"7/manifest.ocdbt": manifest(path, len(node))})
        assert bool(fingerprint(tmp_path / "7").tensors) == is_listed


@pytest.mark.parametrize(
    "body",
    [lambda: bytes(30_000_000), lambda: varints(0, 0, 5000) + varints(60_000) * 4999],
    ids=["zeros", "repeated keys"],
)
def test_a_small_node_that_stands_for_a_vast_one_is_not_decoded(tmp_path, body):
    node = framed(NODE_MAGIC, body())
    write(tmp_path, {"manifest.ocdbt": manifest("node", len(node)), "node": node})
    assert fingerprint(tmp_path).problem == "the index of its chunks is too large to read"


def test_a_chunk_that_claims_terabytes_costs_little(tmp_path):
    description = json.loads((SAMPLES / "plain/7/state/params.table/.zarray").read_text())
    description |= {"shape": [2**20, 2**20], "chunks": [2**20, 2**20]}
    write(tmp_path, {"w/.zarray": json.dumps(description), "w/0.0": zstandard.compress(bytes(20_000_000))})
    tracemalloc.start()
    try:
        assert not fingerprint(tmp_path).samples["w"].values.any()
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", ["ocdbt_zarr3", "plain"])
def test_damage_only_leaves_things_unread(tmp_path, layout):
    folder = Path(shutil.copytree(SAMPLES / layout / "7", tmp_path / "7"))
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.stat().st_size)

    @settings(max_examples=12, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(files), st.floats(0, 1), st.binary(max_size=4))
    def check(path, share, patch):
        whole = path.read_bytes()
        at = int(share * len(whole))
        path.write_bytes(whole[:at] + patch + whole[at + len(patch) :] if patch else whole[:at])
        found = fingerprint(folder)
        path.write_bytes(whole)
        assert found.numbers or found.problem

    check()
