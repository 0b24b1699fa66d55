"""`torch.save` and safetensors."""

import io
import json
import zipfile

import pytest

from tests.support.checkpoints import Tensor, torch_file, write
from tests.support.values import GRID, SAMPLES, fingerprint, fingerprint_anyway, values

FLOATS = ("bfloat16", "float16", "float64")


@pytest.mark.parametrize("name", ["zip.pt", "legacy.pt"])
def test_every_type_and_every_view_of_one_storage(name):
    found = fingerprint(SAMPLES / name)
    expected = dict.fromkeys((*FLOATS, "whole", "parameter"), GRID)
    expected |= {"row": GRID[2], "turned": GRID.transpose(2, 0, 1), "sparse": GRID[1::2, :, 1]}
    expected = {f"model/{key}": each.tolist() for key, each in expected.items()}
    assert values(found) == expected | {"array": GRID.tolist()}
    assert (found.numbers, found.problem) == ({"step": 7}, None)


def test_safetensors():
    found = fingerprint(SAMPLES / "model.safetensors")
    assert (values(found), found.numbers) == (dict.fromkeys(FLOATS, GRID.tolist()), {"step": 7})


def test_safetensors_beyond_four_gigabytes():
    far = 5 << 30
    header = {
        "hole": {"dtype": "U8", "shape": [far], "data_offsets": [0, far]},
        "w": {"dtype": "F32", "shape": GRID.shape, "data_offsets": [far, far + GRID.nbytes]},
    }
    text = json.dumps(header).encode()
    with open("model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.seek(far, io.SEEK_CUR)
        file.write(GRID.tobytes())
    assert values(fingerprint("model.safetensors")) == {"w": GRID.tolist()}


def test_a_zip_beyond_four_gigabytes():
    with zipfile.ZipFile(SAMPLES / "zip.pt") as small, zipfile.ZipFile("far.pt", "w") as large:
        for name in small.namelist():
            large.writestr(name, small.read(name))
            large.start_dir += 1 << 29  # Leaves a hole after each member.
    assert values(fingerprint("far.pt")) == values(fingerprint(SAMPLES / "zip.pt"))


def test_groups_that_share_their_betas_each_have_them():
    betas = (0.9, 0.95)
    write(".", {"a.pt": torch_file(optimizer={"param_groups": [{"betas": betas}, {"betas": betas}]})})
    assert fingerprint("a.pt").numbers["optimizer/param_groups/1/betas/1"] == 0.95


def test_names_leave_out_the_step_and_keep_what_tells_files_apart():
    def names(step):
        files = (f"model_{step}.pt", f"ema_1_{step}.pt", f"ema_2_{step}.pt", f"optim_rank0_{step}.pt")
        return fingerprint_anyway(write(str(step), dict.fromkeys(files, torch_file({"w": Tensor()})))).tensors

    assert names(5) == names(10) and len(names(5)) == 4
