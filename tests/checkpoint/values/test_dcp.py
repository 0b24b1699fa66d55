"""PyTorch's distributed checkpoints."""

import shutil

import numpy as np
import pytest

from tests.support.values import GRID, SAMPLES, fingerprint, fingerprint_anyway, leaves, values


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_the_values_are_the_same_however_many_ranks_saved_them(ranks):
    found = fingerprint(SAMPLES / f"dcp_{ranks}")
    whole = dict.fromkeys(("model/rows", "model/columns", "optim/state/rows/exp_avg_sq"), GRID.tolist())
    assert values(found) == whole | {"model/turned": GRID.transpose(2, 0, 1).tolist()}
    betas = {"optim/param_groups/0/betas/0": 0.9, "optim/param_groups/0/betas/1": 0.95}
    assert found.numbers == betas | {"optim/state/rows/step": 7, "scheduler/last_epoch": 7}
    assert (found.problem, found.listed_share) == (None, 1)


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_slice_may_begin_and_end_in_any_chunk(ranks):
    found = leaves(SAMPLES / f"dcp_{ranks}")
    for first, count in ((first, count) for first in range(0, 40, 3) for count in (1, 5, 20)):
        expected = GRID.ravel()[first : first + count]
        assert found["model/rows"].read(first, count) == expected.tobytes()
        assert found["optim/state/rows/exp_avg_sq"].read(first, count) == expected.tobytes()
        assert found["model/columns"].read(first, count) == expected.view(np.uint16)[1::2].tobytes()


def test_ranks_that_each_list_their_own_chunks():
    assert values(fingerprint(SAMPLES / "dcp_alone")) == {"model/rows": GRID.tolist()}
    shutil.copytree(SAMPLES / "dcp_alone", "half", ignore=shutil.ignore_patterns("__1*"))
    assert fingerprint_anyway("half").problem == "no rank saved a part of a tensor"


def test_a_subfolder_names_the_part():
    shutil.copytree(SAMPLES / "dcp_alone", "step_5/ema")
    assert list(fingerprint("step_5").samples_of("average")) == ["ema/model/rows"]


def test_metadata_that_is_too_long():
    with open(shutil.copytree(SAMPLES / "dcp_1", "long") + "/.metadata", "r+b") as file:
        file.truncate(17_000_000)
    assert fingerprint_anyway("long").problem == "its .metadata is over 16,000,000 bytes long"
