"""Sound and broken ways to resume a job. Needs torch."""

import copy
import random

import torch

from benchmarks.states.layouts import in_bfloat16
from benchmarks.states.training import Job, Process

WEIGHTS, OPTIMIZER = ["weights_not_restored"], ["optimizer_state_lost"]
SCHEDULE, EMA = ["lr_schedule_reset"], ["ema_state_lost"]
# Each with the causes that are right, and whether a job that saved this state would really lose by it.
BUGS = {
    "fresh_weights": (WEIGHTS, lambda job, state: True),
    "one_tensor_not_loaded": (WEIGHTS, lambda job, state: True),
    "buffers_lost": (WEIGHTS, lambda job, state: job.task == "cnn"),
    "stale_weights": ([*WEIGHTS, "old_checkpoint_loaded"], lambda job, state: job.earlier > 1),
    # A scaler would raise on an optimizer without gradients.
    "optimizer_detached": (["weights_frozen"], lambda job, state: not job.scaler),
    "optimizer_reset": (OPTIMIZER, lambda job, state: True),
    "moments_zeroed": (OPTIMIZER, lambda job, state: job.optimizer != "nesterov"),
    "scaler_reset": (OPTIMIZER, lambda job, state: job.scaler and state["scaler"]["scale"] != job.scaler[0]),
    "optimizer_not_saved": (OPTIMIZER, lambda job, state: job.warned),
    "scheduler_reset": (SCHEDULE, lambda job, state: job.schedule),
    "scheduler_forwarded_twice": (SCHEDULE, lambda job, state: job.schedule),
    "loader_reset": (["data_replayed"], lambda job, state: job.saves_position),
    "ema_copied_from_live": (EMA, lambda job, state: job.ema_decay),
    "ema_left_initial": (EMA, lambda job, state: job.ema_decay),
}


def oddities(job: Job) -> list[str]:
    """The harmless ones."""
    return ["new_shuffle", "step_counted_twice", *["new_dropout"] * bool(job.dropout and job.saves_random)]


def resume(job: Job, states: list[dict], variant: str) -> Process:
    """A new process that has loaded the last of the states."""
    process, state = Process(job, job.restart_seed), copy.deepcopy(states[-1])
    process.step = state["step"] - (variant == "step_counted_twice")
    _load_weights(process, states[-2 if variant == "stale_weights" else -1]["model"], variant)
    _load_optimizer(process, state, variant)
    if job.scaler and variant != "scaler_reset":
        process.scaler.load_state_dict(state["scaler"])
    if process.ema and variant != "ema_left_initial":
        process.ema.load_state_dict(state["ema"])
    if variant == "ema_copied_from_live":
        getattr(process.ema, "module", process.ema).load_state_dict(process.model.state_dict())
    if variant != "loader_reset":
        epoch, batch = divmod(state["step"] * job.accumulation, process.batches)
        process.position = state.get("position", {"epoch": epoch, "batch": batch})
    if variant == "new_shuffle":
        process.shuffle += 10**7
    if job.saves_random and variant != "new_dropout":
        torch.set_rng_state(state["random"])
    return process


def _load_weights(process, weights, variant):
    model, left_out = process.model, set()
    if variant == "fresh_weights":
        left_out = set(weights)
    elif variant == "buffers_lost":
        left_out = set(dict(model.named_buffers()))
    elif variant == "one_tensor_not_loaded":
        lost = random.Random(process.job.seed).choice([p for p in model.parameters() if p.requires_grad])
        left_out = {name for name, p in model.named_parameters(remove_duplicate=False) if p is lost}
    if process.job.layout == "safetensors":
        weights = in_bfloat16(weights)
    model.load_state_dict({name: weights[name] for name in weights.keys() - left_out}, strict=False)
    if variant == "optimizer_detached":
        process.model = copy.deepcopy(model)


def _load_optimizer(process, state, variant):
    optimizer, scheduler = process.optimizer, process.scheduler
    fresh, saved = optimizer.state_dict(), state["optimizer"]
    # Moments and learning rates share a dictionary, and a case is to have one bug only.
    if variant in ("optimizer_reset", "optimizer_not_saved"):
        saved["state"] = fresh["state"]
    elif variant == "scheduler_reset":
        saved["param_groups"] = fresh["param_groups"]
    elif variant == "moments_zeroed":
        for each in saved["state"].values():
            each.update({name: torch.zeros_like(moment) for name, moment in each.items() if moment.dim()})
    optimizer.load_state_dict(saved)
    if scheduler and variant != "scheduler_reset":
        scheduler.load_state_dict(state["scheduler"])
    if variant == "scheduler_forwarded_twice":
        for _ in range(scheduler.last_epoch):
            scheduler.step()
