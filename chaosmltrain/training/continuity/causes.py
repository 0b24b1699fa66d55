"""Every cause, with what to look at."""

HINTS = {
    "restarted_from_scratch": "Check that the trainer looks for a checkpoint at start, on lasting storage.",
    "old_checkpoint_loaded": "Check that the trainer picks the newest checkpoint, by number and not by name.",
    "weights_not_restored": "Check that the weights are loaded into the model that is trained, all of them.",
    "weights_frozen": "Check that the model is not replaced after the optimizer is built from it.",
    "ema_state_lost": "Check that the moving average is saved and loaded, not copied from the weights.",
    "optimizer_state_lost": "Check that the optimizer's state is saved, and loaded once it is built.",
    "lr_schedule_reset": "Check that the scheduler's state is restored, or derived from the restored step.",
    "data_replayed": "Check that the data loader's position and shuffle seed are saved and restored.",
    "steps_skipped": "Check that the step counter comes from the same checkpoint as the weights.",
    "diverged": "Check the restored optimizer state and loss scaler, and the checkpoint for NaN.",
    "not_restarted": "Check the restart policy and budget, and the output of the last launch.",
    "exited_early": "Check that the trainer exits non-zero on SIGTERM, and that a resume really trains on.",
    "stalled": "Check for a stale lock, or a rendezvous that waits for a worker that is gone.",
    "loss_shifted": "Compare the state before the save and after the load: buffers, precision, data.",
    "stopped_saving": "Check what a save depends on after a resume: its counter, folder and best score.",
    "unsafe_save": "Save under a temporary name, rename it once it is whole, and then remove the old one.",
    "slowed_down": "Check what a resume changes: the device of the loaded state, compilation, data skipping.",
}

# What other checks find as a mere consequence of each cause.
CONSEQUENCES = {
    "restarted_from_scratch": set(HINTS) - {"diverged", "unsafe_save"},
    "diverged": {"weights_not_restored", "optimizer_state_lost", "loss_shifted"},
    "lr_schedule_reset": {"optimizer_state_lost", "loss_shifted"},
    "weights_not_restored": {"optimizer_state_lost", "loss_shifted"},
    "weights_frozen": {"weights_not_restored", "optimizer_state_lost", "loss_shifted"},
    "optimizer_state_lost": {"weights_not_restored", "loss_shifted"},
    "data_replayed": {"loss_shifted"},
}
