"""What to do about each cause, in the words of the framework whose checkpoints were seen."""

from chaosmltrain.training.continuity.causes import HINTS

UNUSED_WARNING = "unused_warning"

_ATOMIC = (
    "Write each checkpoint under a temporary name, and `os.replace` it to its own once it is whole. Remove "
    "the one before only after that."
)
_STATEFUL_LOADER = "Use torchdata's `StatefulDataLoader`"
_FOR_ANY = {
    "unsafe_save": _ATOMIC,
    "exited_early": (
        "Exit with a code other than 0 after SIGTERM, such as 143, and train on after a resume. If your "
        "scheduler relaunches the job whatever its exit code, drill with `--restart always`."
    ),
    "restarted_from_scratch": (
        "Have the command load the newest checkpoint by itself at each start: a scheduler relaunches it with "
        "the same flags."
    ),
    UNUSED_WARNING: "Set a flag in a SIGTERM handler; after that step, save and exit with code 143.",
}
_PYTORCH = {
    "weights_not_restored": (
        "Call `model.load_state_dict` with `strict=True`. Keys with a prefix such as `module.` or "
        "`_orig_mod.` are otherwise skipped in silence."
    ),
    "optimizer_state_lost": (
        "Save `optimizer.state_dict()`, and any `GradScaler`'s, in every checkpoint. Call "
        "`load_state_dict` on each once it is built."
    ),
    "lr_schedule_reset": (
        "Save `scheduler.state_dict()`, and call `load_state_dict` on it and on the optimizer."
    ),
    "data_replayed": (
        f"{_STATEFUL_LOADER}, and save and load its `state_dict()`; or save the sampler's generator."
    ),
    "ema_state_lost": "Save the average's own `state_dict()`, and load that instead of copying the model.",
}
_WHOLE_TRAINER = "Leave `save_only_model` false, and resume with `trainer.train(resume_from_checkpoint=...)`."
_WHOLE_FIT = (
    "Resume with `trainer.fit(..., ckpt_path=...)`, not `load_from_checkpoint`, and leave "
    "`save_weights_only` false."
)
_WHOLE_TREE = (
    "Save `opt_state` beside the parameters, and use the restored one instead of `optimizer.init(params)`."
)
_WHOLE_MODEL = (
    "Use `keras.callbacks.BackupAndRestore`; or save a `.keras` file, `load_model` it, and pass "
    "`initial_epoch`."
)
_RESUME = ("restarted_from_scratch", "weights_not_restored")
_STATE = ("optimizer_state_lost", "lr_schedule_reset")
# By the format of the checkpoints.
_BY_FRAMEWORK = {
    "torch": _PYTORCH,
    "dcp": _PYTORCH,
    "huggingface": {
        **dict.fromkeys(_STATE, _WHOLE_TRAINER),
        **dict.fromkeys(
            _RESUME, "Call `trainer.train(resume_from_checkpoint=get_last_checkpoint(output_dir))`."
        ),
        "data_replayed": (
            "Leave `ignore_data_skip` false, so that `Trainer` skips the batches that it has seen."
        ),
        "unsafe_save": (
            "`Trainer` writes `checkpoint-N` in place, and `get_last_checkpoint` takes the highest N. Pass "
            "`resume_from_checkpoint` the newest whose `trainer_state.json` parses, and keep "
            "`save_total_limit` above 1."
        ),
        UNUSED_WARNING: (
            "Set `enable_jit_checkpoint=True`, and exit with a code other than 0 if `train()` returns early."
        ),
    },
    "lightning": {
        **dict.fromkeys((*_STATE, *_RESUME), _WHOLE_FIT),
        "data_replayed": (
            f"{_STATEFUL_LOADER}, whose position Lightning saves, or a sampler with `set_epoch`. After "
            "`seed_everything`, a plain `shuffle=True` begins again with the order of the first epoch."
        ),
        "exited_early": (
            "Lightning exits with code 0 after SIGTERM. Catch `SIGTERMException` around `fit` and exit "
            "with 143; or, if your scheduler relaunches the job whatever its exit code, drill with "
            "`--restart always`."
        ),
        "unsafe_save": "Keep two checkpoints (`save_top_k`), and pass `ckpt_path=` the newest that loads.",
        UNUSED_WARNING: (
            "Set `save_on_exception=True` on `ModelCheckpoint`, and exit with a code other than 0."
        ),
    },
    "orbax": {
        **dict.fromkeys(_STATE, _WHOLE_TREE),
        **dict.fromkeys(_RESUME, "Train on what `manager.restore(manager.latest_step(), ...)` returns."),
        "data_replayed": "Save the iterator's state with the checkpoint, or derive each batch from the step.",
        "unsafe_save": (
            "Find the step with `manager.latest_step()`, which skips `.orbax-checkpoint-tmp` folders."
        ),
    },
    "keras": dict.fromkeys((*_STATE, *_RESUME), _WHOLE_MODEL),
    "xgboost": dict.fromkeys(
        _RESUME, "Pass the newest checkpoint as `xgb_model=`, and train only the rounds left."
    ),
    "lightgbm": dict.fromkeys(
        _RESUME, "Pass the newest checkpoint as `init_model=`, and train only the rounds left."
    ),
}


def fix_for(cause: str, checkpoint_format: str | None) -> str | None:
    return (
        _BY_FRAMEWORK.get(checkpoint_format or "", {}).get(cause) or _FOR_ANY.get(cause) or HINTS.get(cause)
    )
