"""A training job drawn at random, and one process of it. Needs torch."""

import copy
import random
from dataclasses import dataclass
from functools import partial

import torch
from torch import optim
from torch.optim import lr_scheduler, swa_utils

from benchmarks.states.tasks import TASKS

OPTIMIZERS = {
    "adamw": (partial(optim.AdamW, weight_decay=0.05), 4e-3),
    "adamw_95": (partial(optim.AdamW, betas=(0.9, 0.95)), 3e-3),
    "amsgrad": (partial(optim.Adam, amsgrad=True), 4e-3),
    "rmsprop": (optim.RMSprop, 2e-3),
    "adagrad": (optim.Adagrad, 4e-2),
    "nadam": (optim.NAdam, 3e-3),
    "nesterov": (partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=1e-4), 4e-2),
}
SCHEDULES = ("one_cycle", "warm_restarts", "step", "warm_up", "per_epoch", None)


@dataclass(frozen=True)
class Job:
    seed: int
    task: str
    optimizer: str
    lr_factor: float
    schedule: str | None
    dropout: float
    accumulation: int
    clips: bool
    epoch_batches: int
    ema_decay: float | None
    ema_is_module: bool
    # The scaler's first scale and growth interval, and whether a skipped step holds the schedule back too.
    scaler: tuple[float, int] | None
    schedule_skips: bool
    layout: str
    saves_position: bool
    saves_random: bool
    interval: int
    # The step of the checkpoint that is resumed from, and the last step of the first attempt.
    saved: int
    stopped: int
    warned: bool
    # Checkpoints up to the one that is resumed from, and after it.
    earlier: int
    later: int
    stride: int
    logs_mean: bool
    columns: tuple[str, ...]
    restart_seed: int
    # A change that the job makes on purpose near the restart, and its step.
    plan: str | None
    planned: int


def draw(seed: int, layouts) -> Job:
    chance = random.Random(seed)
    pick = chance.choice
    task = pick(("cnn", "cnn", "lstm", "gru", "transformer", "transformer", "finetune", "finetune"))
    schedule, interval, warned = pick(SCHEDULES), pick((20, 30, 40, 50, 80)), pick((True, False))
    periodic = interval * max(4, chance.randint(120, 320) // interval)
    stopped = periodic + chance.randint(interval // 5, interval - 3)
    saved = stopped if warned else periodic
    plans = [None, *["unfreezing"] * (task == "finetune"), *["lr_drop"] * 2 * (schedule is None)]
    return Job(
        seed=seed,
        task=task,
        optimizer=pick(list(OPTIMIZERS)),
        lr_factor=pick((0.5, 1, 2)),
        schedule=schedule,
        dropout=pick((0, 0.1, 0.2)),
        accumulation=pick((1, 1, 1, 2, 3)),
        clips=pick((True, False)),
        epoch_batches=pick((2000, 2000, 170) if task in ("lstm", "gru", "transformer") else (45, 70, 110)),
        ema_decay=pick((None, None, None, None, 0.98, 0.99, 0.999, 0.9999)),
        ema_is_module=pick((True, False)),
        scaler=pick((None, None, None, None, None, (2.0**16, 25), (2.0**16, 60), (2.0**20, 2000))),
        schedule_skips=pick((True, False)),
        layout=pick(layouts),
        saves_position=chance.random() < 0.6,
        saves_random=chance.random() < 0.6,
        interval=interval,
        saved=saved,
        stopped=stopped,
        warned=warned,
        earlier=chance.randint(1, 4),
        later=chance.randint(1, 2),
        stride=pick((1, 1, 2, 5, 10)),
        logs_mean=pick((True, False)),
        columns=("step", "loss", *(name for name in ("lr", "timestamp") if pick((True, False)))),
        restart_seed=seed + pick((0, 10**6)),
        plan=pick(plans),
        planned=saved + chance.randint(-interval // 2, interval // 2),
    )


def _scheduler(job, optimizer, lr):
    total = 4 * job.stopped
    match job.schedule:
        case "one_cycle":
            cycles = job.optimizer not in ("rmsprop", "adagrad")
            return lr_scheduler.OneCycleLR(optimizer, lr, total, pct_start=0.1, cycle_momentum=cycles)
        case "warm_restarts":
            return lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 37, 2, lr / 20)
        case "step":
            return lr_scheduler.StepLR(optimizer, 65, 0.7)
        case "warm_up":
            warm_up = lr_scheduler.LinearLR(optimizer, 0.05, total_iters=30)
            decay = lr_scheduler.CosineAnnealingLR(optimizer, total)
            return lr_scheduler.SequentialLR(optimizer, [warm_up, decay], [30])
        case "per_epoch":
            return lr_scheduler.ExponentialLR(optimizer, 0.85)
    return None


class Process:
    def __init__(self, job: Job, seed: int) -> None:
        build, data, self.batch = TASKS[job.task]
        # A schedule by epoch needs epochs that end.
        self.batches = min(job.epoch_batches, 70) if job.schedule == "per_epoch" else job.epoch_batches
        self.inputs, self.targets = data(job.seed, self.batches * self.batch)
        torch.manual_seed(seed)
        self.job, self.model, self.step = job, build(job.dropout), 0
        self.shuffle, self.position = job.seed, {"epoch": 0, "batch": 0}
        optimizer, lr = OPTIMIZERS[job.optimizer]
        self.lr = lr * job.lr_factor
        self.optimizer = optimizer(self.model.parameters(), self.lr)
        self.scheduler = _scheduler(job, self.optimizer, self.lr)
        scale, growth = job.scaler or (1, 1)
        self.scaler = torch.amp.GradScaler("cpu", scale, growth_interval=growth, enabled=bool(job.scaler))
        self.ema = None
        if job.ema_decay and job.ema_is_module:
            average = swa_utils.get_ema_multi_avg_fn(job.ema_decay)
            self.ema = swa_utils.AveragedModel(self.model, multi_avg_fn=average)
        elif job.ema_decay:
            self.ema = copy.deepcopy(self.model)

    def state(self) -> dict:
        parts = {"model": self.model, "optimizer": self.optimizer, "scheduler": self.scheduler}
        parts |= {"scaler": self.job.scaler and self.scaler, "ema": self.ema}
        state = {name: part.state_dict() for name, part in parts.items() if part}
        if self.job.saves_position:
            state["position"] = self.position
        if self.job.saves_random:
            state["random"] = torch.get_rng_state()
        return copy.deepcopy({"step": self.step, **state})

    def train(self, until: int) -> tuple[list[dict], list[dict]]:
        """The rows that it logs, and the states that it saves."""
        rows, states, losses = [], [], []
        while self.step < until:
            self.step += 1
            self._follow_plan()
            lr = self.optimizer.param_groups[0]["lr"]
            losses.append(self._update())
            if self.step % self.job.stride == 0:
                loss = sum(losses) / len(losses) if self.job.logs_mean else losses[-1]
                rows.append({"step": self.step, "loss": f"{loss:.6f}", "lr": f"{lr:.6g}"})
                losses = []
            if self.step % self.job.interval == 0:
                states.append(self.state())
        return rows, states

    def _follow_plan(self):
        if self.job.plan == "unfreezing" and self.step > self.job.planned:
            self.model.requires_grad_(True)
        if self.job.plan == "lr_drop" and self.step > self.job.planned:
            self.optimizer.param_groups[0]["lr"] = self.lr / 10

    def _next_batch(self):
        order = torch.Generator().manual_seed(self.shuffle + self.position["epoch"])
        rows = torch.randperm(len(self.inputs), generator=order).view(self.batches, -1)
        rows = rows[self.position["batch"]]
        self.position["batch"] += 1
        if self.position["batch"] == self.batches:
            self.position = {"epoch": self.position["epoch"] + 1, "batch": 0}
        return self.inputs[rows], self.targets[rows]

    def _update(self) -> float:
        job, epoch, total = self.job, self.position["epoch"], 0.0
        self.model.zero_grad()
        for _ in range(job.accumulation):
            inputs, targets = self._next_batch()
            loss = torch.nn.functional.cross_entropy(self.model(inputs).flatten(0, -2), targets.flatten())
            self.scaler.scale(loss / job.accumulation).backward()
            total += loss.item() / job.accumulation
        if job.scaler:
            # Gradients overflow as in mixed precision, without a processor's slow float16 arithmetic.
            for parameter in self.model.parameters():
                if parameter.grad is not None:
                    parameter.grad.copy_(parameter.grad.half())
            self.scaler.unscale_(self.optimizer)
        if job.clips:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        scale = self.scaler.get_scale()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if job.schedule == "per_epoch":
            is_due = self.position["epoch"] > epoch
        else:
            is_due = not (job.schedule_skips and self.scaler.get_scale() < scale)
        if self.scheduler and is_due:
            self.scheduler.step()
        self._average()
        return total

    def _average(self):
        if isinstance(self.ema, swa_utils.AveragedModel):
            self.ema.update_parameters(self.model)
        elif self.ema:
            with torch.no_grad():
                for average, live in zip(self.ema.parameters(), self.model.parameters(), strict=True):
                    average.lerp_(live, 1 - self.job.ema_decay)
                for average, live in zip(self.ema.buffers(), self.model.buffers(), strict=True):
                    average.copy_(live)
