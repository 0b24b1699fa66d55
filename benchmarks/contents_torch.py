"""The part of `benchmarks.contents` that needs torch: writing a pair of checkpoints, and loading it."""

import argparse
import json
import math
import os
import resource
import time
from collections import OrderedDict
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

BETA2, LR, WEIGHT_SHARDS, OPTIMIZER_SHARDS = 0.999, 1e-4, 200, 32
# A sparse file still holds tensors up to this size, so its counters are real.
SMALL_BYTES = 16_384
# Tensors begin at different places of one buffer, so that no two are alike.
SPREAD = 1 << 16


def transformer(width: int, layers: int) -> dict[str, tuple[int, ...]]:
    shapes = {"wte.weight": (32 * width, width)}
    block = {"ln_1": (1,), "attn.qkv": (3, 1), "attn.out": (1, 1), "ln_2": (1,)}
    for layer in range(layers):
        for name, factors in (block | {"mlp.up": (4, 1), "mlp.down": (1, 4)}).items():
            shape = tuple(factor * width for factor in factors)
            shapes |= {f"h.{layer}.{name}.weight": shape, f"h.{layer}.{name}.bias": shape[:1]}
    return shapes | {"ln_f.weight": (width,), "ln_f.bias": (width,)}


def of_size(size: float, layers: int) -> dict[str, tuple[int, ...]]:
    """The weights and two moments take 12 bytes for each parameter."""
    return transformer(math.ceil(math.sqrt(size / 12 / (12 * layers + 32))), layers)


def advance(pools: list[np.ndarray], filled: int, steps: int, random: np.random.Generator) -> None:
    weights, first, second = (pool[:filled] for pool in pools)
    noise = random.standard_normal(filled, np.float32)
    weights += LR * math.sqrt(steps) * noise
    first[:] = 1e-4 * random.standard_normal(filled, np.float32)
    second[:] = BETA2**steps * second + (1 - BETA2**steps) * 1e-7 * (0.5 + noise**2)


def state_at(step: int, shapes: dict, pools: list[np.ndarray]) -> dict:
    weights, moments = OrderedDict(), {}
    for index, (name, shape) in enumerate(shapes.items()):
        place = {"dtype": torch.float32, "count": math.prod(shape), "offset": 4 * (index * 13 % SPREAD)}
        weights[name], first, second = (torch.frombuffer(pool, **place).view(shape) for pool in pools)
        moments[index] = {"step": torch.tensor(float(step)), "exp_avg": first, "exp_avg_sq": second}
    optimizer = torch.optim.AdamW([torch.zeros(1)], LR, (0.9, BETA2))
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1)
    group = optimizer.state_dict()["param_groups"][0] | {"params": list(moments)}
    return {
        "step": step,
        "model": weights,
        "optimizer": {"state": moments, "param_groups": [group]},
        "scheduler": scheduler.state_dict() | {"last_epoch": step, "_step_count": step + 1},
    }


@contextmanager
def opened(path: Path, holes: list[np.ndarray]):
    """A file that leaves a hole for each large write out of one of these buffers."""

    def write(data) -> int:
        content = np.frombuffer(data, np.uint8)
        if content.size > SMALL_BYTES and any(np.may_share_memory(content, pool) for pool in holes):
            file.seek(content.size, os.SEEK_CUR)
            return content.size
        return file.write(data)

    with path.open("wb") as file:
        yield SimpleNamespace(write=write, flush=file.flush)
        file.truncate()
        # Writing back in the background would slow the measurements.
        os.fsync(file.fileno())


def one_file(folder: Path, state: dict, holes: list) -> None:
    with opened(folder / f"step-{state['step']}.pt", holes) as file:
        torch.save(state, file)


def in_shards(items: dict, count: int, name: str):
    rows, count = list(items.items()), min(count, len(items))
    for index in range(count):
        part = rows[index * len(rows) // count : (index + 1) * len(rows) // count]
        yield name.format(f"{index + 1:05d}-of-{count:05d}"), dict(part)


def shards(folder: Path, state: dict, holes: list) -> None:
    folder /= f"checkpoint-{state['step']}"
    folder.mkdir()
    index = {}
    for name, weights in in_shards(state["model"], WEIGHT_SHARDS, "model-{}.safetensors"):
        header, end = {}, 0
        for key, tensor in weights.items():
            header[key] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [end, end + tensor.nbytes]}
            index[key], end = name, end + tensor.nbytes
        encoded = json.dumps(header).encode()
        encoded += b" " * (-len(encoded) % 8)
        with opened(folder / name, holes) as file:
            file.write(len(encoded).to_bytes(8, "little") + encoded)
            for tensor in weights.values():
                file.write(tensor.numpy().data)
    for name, moments in in_shards(state["optimizer"]["state"], OPTIMIZER_SHARDS, "optimizer-{}.pt"):
        with opened(folder / name, holes) as file:
            torch.save(state["optimizer"] | {"state": moments}, file)
    torch.save(state["scheduler"], folder / "scheduler.pt")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    (folder / "trainer_state.json").write_text(json.dumps({"global_step": state["step"]}))


def write(folder: Path, size: float, layers: int, steps: list[int], sparse: bool, sharded: bool) -> dict:
    shapes, random = of_size(size, layers), np.random.default_rng(0)
    longest = max(map(math.prod, shapes.values())) + SPREAD
    # Pages that are never touched take no memory.
    pools = [np.zeros(longest, np.float32) for _ in range(3)]
    filled = min(longest, SPREAD + SMALL_BYTES) if sparse else longest
    pools[0][:filled] = 0.02 * random.standard_normal(filled, np.float32)
    torch.serialization.set_crc32_options(not sparse)
    for before, step in zip([0, *steps], steps, strict=False):
        advance(pools, filled, step - before, random)
        (shards if sharded else one_file)(folder, state_at(step, shapes, pools), pools if sparse else [])
    written = sum(path.stat().st_size for path in folder.rglob("*"))
    return {"bytes": written / len(steps), "tensors": len(shapes)}


def load(folder: Path) -> dict:
    start = time.perf_counter()
    loaded = [torch.load(path) for path in folder.iterdir()]
    seconds = time.perf_counter() - start
    assert len(loaded) == 2
    return {"seconds": seconds, "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--write", type=json.loads, help="the arguments of `write`; without it, load")
    options = parser.parse_args()
    print(json.dumps(write(options.folder, **options.write) if options.write else load(options.folder)))
