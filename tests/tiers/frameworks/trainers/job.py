"""What the trainers share: their options, their data and their end."""

import argparse
import os
import signal
import time
from pathlib import Path

import numpy as np

INPUTS, HIDDEN, CLASSES, BATCH, SAVE_EVERY = 20, 64, 10, 64, 20

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=100_000)
parser.add_argument("--killed-at", type=int, help="the step after which it gets SIGKILL")
parser.add_argument("--step-seconds", type=float, default=0)
parser.add_argument("--drop-optimizer", action="store_true", help="the bug: resume with a new optimizer")
options = parser.parse_args()
checkpoints = Path("checkpoints").resolve()

_TEACHER = np.random.default_rng(0).standard_normal((INPUTS, CLASSES))


def batch(step):
    random = np.random.default_rng([1, step])
    inputs = random.standard_normal((BATCH, INPUTS), "float32")
    return inputs, (inputs @ _TEACHER + random.standard_normal((BATCH, CLASSES))).argmax(axis=1)


def after(step):
    time.sleep(options.step_seconds)
    if step == options.killed_at:
        os.kill(os.getpid(), signal.SIGKILL)
