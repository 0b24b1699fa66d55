"""A sound trainer, but for the way that it saves, which its argument names. Only some ways are safe."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np

WAY, OUT, SIZE = sys.argv[1], Path("out"), 16
LAST, POINTER = OUT / "last.npz", OUT / "latest"
MODEL = ("step", "model.weight")


def put(path, state, names=None):
    with (OUT / "draft.tmp").open("wb") as file:
        np.savez(file, **{name: state[name] for name in names or state})
    os.replace(OUT / "draft.tmp", path)


def save(state, is_warned):
    numbered = OUT / f"step-{state['step']:06d}"
    if WAY == "copies-to-last":
        put(f"{numbered}.npz", state)
        shutil.copy(f"{numbered}.npz", LAST)
    elif WAY == "removes-first":
        np.savez(OUT / "new.tmp.npz", **state)
        LAST.unlink(missing_ok=True)
        os.rename(OUT / "new.tmp.npz", LAST)
    elif WAY == "prunes-first":
        np.savez(OUT / "new.tmp.npz", **state)
        for old in OUT.glob("step-*.npz"):
            old.unlink()
        os.rename(OUT / "new.tmp.npz", f"{numbered}.npz")
    elif WAY == "sets-aside":
        if LAST.exists():
            os.replace(LAST, OUT / "last.npz.bak")
        np.savez(LAST, **state)
    elif WAY == "fixed-names":
        put(OUT / "model.npz", state, MODEL)
        put(OUT / "optimizer.npz", state, state.keys() - MODEL)
    elif WAY == "in-place-on-warning":
        np.savez(LAST, **state) if is_warned else put(LAST, state)
    elif WAY.endswith("pointer"):
        put(f"{numbered}.npz", state)
        written = POINTER if WAY == "pointer" else OUT / "pointer.tmp"
        written.write_text(f"{numbered}.npz")
        if written != POINTER:
            os.replace(written, POINTER)
    else:
        numbered.mkdir(exist_ok=True)
        put(numbered / "model.npz", state, MODEL)
        put(numbered / "optimizer.npz", state, state.keys() - MODEL)


def files_to_load():
    if WAY.endswith("pointer"):
        return [POINTER.read_text()] if POINTER.exists() else []
    if WAY == "prunes-first":
        return sorted(OUT.glob("step-*.npz"))[-1:]
    if WAY == "fixed-names":
        return [*OUT.glob("model.npz"), *OUT.glob("optimizer.npz")]
    if not WAY.endswith("two-files"):
        return [LAST] if LAST.exists() else []
    found = sorted(OUT.glob("step-*/model.npz" if WAY == "two-files" else "step-*/optimizer.npz"))
    return [found[-1].with_name(name) for name in ("model.npz", "optimizer.npz")] if found else []


OUT.mkdir(exist_ok=True)
state = {"step": np.array(0), "model.weight": np.zeros(SIZE), "optimizer.momentum_buffer": np.zeros(SIZE)}
for path in files_to_load():
    state |= np.load(path)
truth, warned = np.random.default_rng(0).normal(size=SIZE), []
signal.signal(signal.SIGTERM, lambda *_: warned.append(True))
while state["step"] < 100_000:
    state["step"] = state["step"] + 1
    random = np.random.default_rng(state["step"])
    inputs = random.normal(size=(32, SIZE))
    errors = inputs @ (state["model.weight"] - truth) - random.normal(size=32)
    momentum = state["optimizer.momentum_buffer"] = (
        0.9 * state["optimizer.momentum_buffer"] + inputs.T @ errors / 16
    )
    state["model.weight"] = state["model.weight"] - 0.002 * momentum
    time.sleep(0.01)
    print(f"step {state['step']} loss {np.mean(errors**2):.6f}", flush=True)
    if (is_last := bool(warned)) or state["step"] % 60 == 0:
        save(state, is_last)
    if is_last:
        sys.exit(143)
