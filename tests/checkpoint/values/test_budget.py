"""What a fingerprint may cost in a bucket."""

import io
import json

import numpy as np
import pytest

from tests.support.values import SAMPLES, fingerprint

COUNT, ELEMENTS = 320, 70_000
NAMES = [f"{part}.{n}" for part in ("model", "optimizer.exp_avg_sq") for n in range(COUNT // 2)]


def safetensors():
    size = ELEMENTS * 4
    header = {
        name: {"dtype": "F32", "shape": [ELEMENTS], "data_offsets": [n * size, (n + 1) * size]}
        for n, name in enumerate(NAMES)
    }
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + bytes(size * COUNT)


def npz():
    np.savez(file := io.BytesIO(), **dict.fromkeys(NAMES, np.zeros(ELEMENTS, "f4")))
    return file.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("content", [safetensors, npz])
def test_a_large_checkpoint_stays_within_the_budget_and_shows_each_part(gcs, content):
    gcs.put(url := f"gs://runs/model.{content.__name__}", content())
    found = fingerprint(url)
    assert len(gcs.requests) <= 300 and gcs.bytes_sent <= 64e6
    assert min(len(found.samples_of(part)) for part in ("weights", "optimizer")) > 30


@pytest.mark.slow
def test_many_files_stay_within_the_budget(gcs):
    np.save(file := io.BytesIO(), np.zeros(5))
    for n in range(400):
        gcs.put(f"gs://runs/step_1/weight_{n}.npy", file.getvalue())
    found = fingerprint("gs://runs/step_1")
    assert len(gcs.requests) <= 300
    assert found.problem == "the budget for reading it is spent" and 0 < found.listed_share < 1


def test_a_small_checkpoint_costs_one_read_for_each_file(gcs):
    gcs.put_folder(SAMPLES / "dcp_3", "gs://runs/step_1")
    assert fingerprint("gs://runs/step_1").numbers == fingerprint(SAMPLES / "dcp_3").numbers
    assert len(gcs.downloads) <= 4 + 1  # The survey reads the metadata too.
