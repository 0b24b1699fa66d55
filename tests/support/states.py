"""A real little training that is interrupted and resumed, with its log and its checkpoints."""

import copy
import json
from pathlib import Path

import numpy as np

from chaosmltrain.demo.model import Adam, Loader, learning_rate, loss_and_gradients, new_weights

INTERVAL = 50


def safetensors(tensors, notes):
    header, data = {"__metadata__": {name: str(value) for name, value in notes.items()}}, b""
    for name, tensor in tensors.items():
        body = np.asarray(tensor, "<f4").tobytes()
        place = [len(data), len(data) + len(body)]
        header[name], data = {"dtype": "F32", "shape": tensor.shape, "data_offsets": place}, data + body
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data


class Job:
    def __init__(self):
        self.weights, self.average, self.loader = new_weights(0), new_weights(0), Loader(0)
        self.optimizer = Adam(self.weights)
        self.step = self.schedule = 0
        self.frozen, self.rate_factor, self.notes = set(), 1, {"optimizer.beta_2": 0.999}
        self.rows, self.past = [], {}

    def train(self, until, folder=None):
        while self.step < until:
            self.step, self.schedule = self.step + 1, self.schedule + 1
            loss, gradients = loss_and_gradients(self.weights, *self.loader.next_batch())
            gradients = {name: each for name, each in gradients.items() if name not in self.frozen}
            self.optimizer.update(
                self.weights, gradients, self.rate_factor * learning_rate(self.schedule, 10**5)
            )
            for name, weight in self.weights.items():
                self.average[name] += 0.005 * (weight - self.average[name])
            self.rows.append(f"{self.step},{loss:.5f}")
            if self.step % INTERVAL == 0:
                self.past[self.step] = copy.deepcopy(self.weights)
                self.save(folder)

    def save(self, folder, without=()):
        groups = {"model": self.weights, "ema": self.average}
        groups |= {"optimizer.m": self.optimizer.mean, "optimizer.v": self.optimizer.square}
        tensors = {f"{group}.{name}": each for group in groups for name, each in groups[group].items()}
        notes = {"step": self.step, "scheduler.last_epoch": self.schedule, **self.notes}
        notes |= {"optimizer.step": self.optimizer.updates, "loader.position": self.loader.served}
        kept = ({k: v for k, v in each.items() if not k.startswith(without)} for each in (tensors, notes))
        Path(folder, f"step-{self.step}.safetensors").write_bytes(safetensors(*kept))


def interrupted(root, mistake=lambda job: None, prepare=lambda job: None, *, at=220, until=310, without=()):
    """It saves on the warning, so that the loss has no redone step to go by."""
    (folder := Path(root, "checkpoints")).mkdir()
    prepare(job := Job())
    job.train(at, folder)
    job.save(folder, without)
    Path(root, "attempt-0.csv").write_text("\n".join(["step,loss", *job.rows, ""]))
    job.rows = []
    mistake(job)
    job.train(until, folder)
    Path(root, "attempt-1.csv").write_text("\n".join(["step,loss", *job.rows, ""]))
    return {"path": str(folder), "log": f"{root}/attempt-*.csv"}
