"""Lightning's Trainer, with a ModelCheckpoint after each epoch."""

import job
import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(job.INPUTS, job.HIDDEN), nn.Tanh(), nn.Linear(job.HIDDEN, job.CLASSES)
        )

    def training_step(self, _):
        step = self.global_step + 1
        inputs, labels = map(torch.from_numpy, job.batch(step))
        loss = nn.functional.cross_entropy(self.net(inputs), labels)
        print(f"step {step} | loss {loss.item():.6f}", flush=True)
        job.after(step)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=3e-3)

    def on_load_checkpoint(self, checkpoint):
        if job.options.drop_optimizer:
            checkpoint["optimizer_states"] = []


torch.manual_seed(0)
trainer = lightning.Trainer(
    accelerator="cpu",
    max_epochs=job.options.steps // job.SAVE_EVERY,
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
    callbacks=[ModelCheckpoint(job.checkpoints, "{epoch:04d}-{step}", save_top_k=-1)],
)
trainer.fit(Model(), range(job.SAVE_EVERY), ckpt_path=max(job.checkpoints.glob("*.ckpt"), default=None))
