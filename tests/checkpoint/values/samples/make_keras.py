"""Writes keras/ beside itself, and the values by Keras's own names. Run it with KERAS_BACKEND=jax."""

import json
from pathlib import Path

import keras
import numpy as np
from keras import layers, optimizers

ROOT = Path(__file__).resolve().parent / "keras"
OPTIMIZERS = {
    "adam.keras": lambda: optimizers.Adam(beta_2=0.98, use_ema=True),
    "sgd.keras": lambda: optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 50), momentum=0.8),
    "scaled.weights.h5": lambda: optimizers.LossScaleOptimizer(optimizers.AdamW(amsgrad=True)),
    "rmsprop.weights.h5": lambda: optimizers.RMSprop(momentum=0.5),
    "legacy.h5": lambda: optimizers.Adam(),
}

ROOT.mkdir(exist_ok=True)
written = {}
for name, optimizer in OPTIMIZERS.items():
    keras.utils.set_random_seed(0)
    dense = layers.Dense(2, use_bias=False, name="dense", dtype="bfloat16" if "sgd" in name else None)
    model = keras.Sequential([keras.Input((3,)), layers.BatchNormalization(name="bn"), dense], name="net")
    model.compile(optimizer(), "mse")
    for _ in range(6):
        model.train_on_batch(np.random.randn(4, 3), np.random.randn(4, 2))
    (model.save_weights if "weights" in name else model.save)(ROOT / name)
    variables = {v.name: v for v in model.weights + model.optimizer.variables}
    written[name] = {key: np.asarray(v, "float32").ravel().tolist() for key, v in variables.items()}
(ROOT / "written.json").write_text(json.dumps(written) + "\n")
