"""PyTorch's own loaders accept a checkpoint whose optimizer was set to NaN, and find all else as it was."""

import subprocess

from chaosmltrain.activity.access import Access
from chaosmltrain.checkpoint.blanking import blanked
from chaosmltrain.saves.catalog import survey
from chaosmltrain.saves.model import Layout
from tests.support.experiments import ROOT

PYTHON = ROOT / ".venv-frameworks" / "bin" / "python"
STATE = """
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file

torch.manual_seed(0)
flat = torch.randn(40)
spared = {"model.flat": flat, "optimizer.view": flat[8:20], "optimizer.step": torch.tensor(5.0)}
moments = {
    "optimizer.0.exp_avg": torch.randn(700, 600).T,
    "optimizer.1.exp_avg": torch.randn(9).bfloat16(),
    "optimizer.2.exp_avg": torch.randn(6, 5).half()[:, 1:3],
}
state = spared | moments
"""
SAVE = """
torch.save(state, "zip/step_5.pt")
del state["optimizer.view"]
state = {name: tensor.contiguous() for name, tensor in state.items()}
save_file(state, "safe/step_5.safetensors")
dcp.save(state, checkpoint_id="dcp/step_5")
"""
LOAD = """
sharded = {name: torch.zeros_like(tensor) for name, tensor in state.items() if "view" not in name}
dcp.load(sharded, checkpoint_id="dcp/step_5")
loads = [torch.load("zip/step_5.pt", mmap=mmap) for mmap in (False, True)]
for loaded in (*loads, load_file("safe/step_5.safetensors"), sharded):
    for name, tensor in loaded.items():
        assert tensor.isnan().all() if name in moments else tensor.equal(spared[name]), name
"""


def test_the_real_loaders_accept_the_copies(tmp_path):
    folders = [tmp_path / name for name in ("zip", "safe", "dcp")]
    for folder in folders:
        folder.mkdir()
    subprocess.run([PYTHON, "-c", STATE + SAVE], cwd=tmp_path, check=True)
    for folder in folders:
        checkpoint = survey(str(folder), Access(), Layout()).newest
        for original, copy in blanked(checkpoint, tmp_path / "blank").items():
            copy.replace(original)
    subprocess.run([PYTHON, "-c", STATE + LOAD], cwd=tmp_path, check=True)
