"""The ways in which a job writes its state. Needs torch and safetensors."""

import json
from functools import partial

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

PARTS = ("step", "model", "optimizer", "scheduler", "scaler", "ema", "position", "random")


def one_file(name, keys, folder, state, _names):
    renamed = dict(zip(PARTS, keys.split(), strict=True))
    torch.save({renamed[part]: value for part, value in state.items()}, folder / name.format(state["step"]))


def in_bfloat16(weights):
    return {name: each.bfloat16() if each.is_floating_point() else each for name, each in weights.items()}


def safetensors(folder, state, _names):
    folder /= f"checkpoint-{state['step']}"
    folder.mkdir()
    save_file(in_bfloat16(state["model"]), folder / "model.safetensors")
    files = {part: f"{part}.pt" for part in PARTS[2:6]} | {"random": "rng_state.pth"}
    for part in files.keys() & state.keys():
        torch.save(state[part], folder / files[part])
    progress = {"global_step": state["step"], **state.get("position", {})}
    (folder / "progress.json").write_text(json.dumps(progress))


def distributed(folder, state, names):
    state = dict(state)
    # As `get_state_dict` gives it: by the parameters' names.
    if optimizer := state.get("optimizer"):
        state["optimizer"] = {
            "state": {names[index]: each for index, each in optimizer["state"].items()},
            "param_groups": [{**group, "params": names} for group in optimizer["param_groups"]],
        }
    dcp.save(state, checkpoint_id=folder / f"step-{state['step']}", no_dist=True)


LAYOUTS = {
    "tutorial": partial(
        one_file,
        "checkpoint_{}.pth",
        "global_step model_state_dict optimizer_state_dict scheduler_state_dict scaler_state_dict"
        " ema_state_dict sampler_state rng_state",
    ),
    "terse": partial(one_file, "ckpt-{:06d}.pt", "iter net opt sched amp net_ema data rng"),
    "vision": partial(
        one_file,
        "model_step{}.pth.tar",
        "step state_dict optimizer lr_scheduler amp_scaler state_dict_ema loader torch_rng",
    ),
    "safetensors": safetensors,
    "distributed": distributed,
}
