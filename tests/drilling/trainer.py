"""Linear regression with momentum, which the checkpoints alone cannot vouch for. Each habit is a flag."""

import argparse
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("--out", type=Path, default=Path("out"))
parser.add_argument("--every", type=int, default=60)
parser.add_argument("--log-folder", type=Path, help="log to a new folder in this one at each launch")
parser.add_argument("--dropout", action="store_true", help="its masks begin again at each launch")
parser.add_argument(
    "--gradient-noise", type=float, default=0, help="as on hardware that is not deterministic"
)
parser.add_argument("--drop-momentum", action="store_true")
parser.add_argument("--exit-code", type=int, help="save on SIGTERM, and exit with this")
options = parser.parse_args()

SIZE = 16
truth, masks, noise = (
    np.random.default_rng(0).normal(size=SIZE),
    np.random.default_rng(1),
    np.random.default_rng(),
)
state = {"step": np.array(0), "model.weight": np.zeros(SIZE), "optimizer.momentum_buffer": np.zeros(SIZE)}
options.out.mkdir(parents=True, exist_ok=True)
if saved := sorted(options.out.glob("step-*.npz")):
    loaded = dict(np.load(saved[-1]))
    state |= {name: loaded[name] for name in loaded if not (options.drop_momentum and "optimizer" in name)}
step, weight, momentum = int(state["step"]), state["model.weight"], state["optimizer.momentum_buffer"]

log, warned = sys.stdout, []
if options.log_folder:
    folder = options.log_folder / f"version_{len(list(options.log_folder.glob('version_*')))}"
    folder.mkdir(parents=True)
    log = (folder / "train.log").open("w")
if options.exit_code is not None:
    signal.signal(signal.SIGTERM, lambda *_: warned.append(True))


def loss_and_gradient(seed, mask=1):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(32, SIZE))
    errors = (inputs * mask) @ weight - inputs @ truth - random.normal(size=32)
    return np.mean(errors**2), (inputs * mask).T @ errors / 16


while step < 100_000:
    step += 1
    loss, gradient = loss_and_gradient(step, masks.random((32, SIZE)) > 0.02 if options.dropout else 1)
    momentum = 0.9 * momentum + gradient + options.gradient_noise * noise.normal(size=SIZE)
    weight = weight - 0.002 * momentum
    time.sleep(0.01)
    print(f"step {step} loss {loss:.6f}", file=log, flush=True)
    if (is_last := bool(warned)) or step % options.every == 0:
        print(f"step {step} val_loss {loss_and_gradient(0)[0]:.6f}", file=log, flush=True)
        with (options.out / "draft.tmp").open("wb") as file:
            np.savez(file, **dict(zip(state, (np.array(step), weight, momentum), strict=True)))
        os.replace(options.out / "draft.tmp", options.out / f"step-{step:06d}.npz")
        for old in sorted(options.out.glob("step-*.npz"))[:-2]:
            old.unlink()
    if is_last:
        sys.exit(options.exit_code)
