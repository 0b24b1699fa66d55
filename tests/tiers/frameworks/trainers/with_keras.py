"""Keras's `fit`, with its own progress lines and a ModelCheckpoint after each epoch."""

import itertools

import job
import keras


def compiled(model):
    model.compile(keras.optimizers.Adam(3e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


keras.utils.set_random_seed(0)
saved = sorted(job.checkpoints.glob("epoch_*.keras"))
if not saved:
    layers = [keras.layers.Dense(job.HIDDEN, "tanh"), keras.layers.BatchNormalization()]
    model = compiled(keras.Sequential([keras.Input((job.INPUTS,)), *layers, keras.layers.Dense(job.CLASSES)]))
elif job.options.drop_optimizer:
    model = compiled(keras.saving.load_model(saved[-1], compile=False))
else:
    model = keras.saving.load_model(saved[-1])

first = len(saved) * job.SAVE_EVERY + 1
steps = itertools.count(first)
model.fit(
    (job.batch(step) for step in itertools.count(first)),
    steps_per_epoch=job.SAVE_EVERY,
    initial_epoch=len(saved),
    epochs=job.options.steps // job.SAVE_EVERY,
    shuffle=False,
    verbose=2,
    callbacks=[
        keras.callbacks.ModelCheckpoint(job.checkpoints / "epoch_{epoch:04d}.keras"),
        keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: job.after(next(steps))),
    ],
)
