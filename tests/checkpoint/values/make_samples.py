"""Write ../samples/values with the real frameworks. Arguments: torch, deepspeed, boosted, tensorflow."""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

OUT = Path(__file__).resolve().parent.parent / "samples" / "values"
GRID = np.arange(60, dtype="float32").reshape(5, 4, 3)


def torch_files():
    import torch
    from safetensors.torch import save_file

    grid = torch.tensor(GRID)
    kinds = {str(kind)[6:]: grid.to(kind) for kind in (torch.bfloat16, torch.half, torch.double, torch.int64)}
    views = {"whole": grid, "row": grid[2], "turned": grid.permute(2, 0, 1), "sparse": grid[1::2, :, 1]}
    state = {"model": kinds | views | {"parameter": torch.nn.Parameter(grid)}, "step": 7, "array": GRID}
    torch.save(state, OUT / "zip.pt")
    torch.save(state, OUT / "legacy.pt", _use_new_zipfile_serialization=False)
    save_file(kinds, OUT / "model.safetensors", {"step": "7"})
    for ranks in (1, 2, 3):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(distributed, (ranks, folder), ranks)


def distributed(rank, ranks, meeting):
    import torch
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    torch.distributed.init_process_group("gloo", f"file://{meeting}/store", rank=rank, world_size=ranks)
    grid, mesh = torch.tensor(GRID), init_device_mesh("cpu", (ranks,))
    rows, columns, last = (distribute_tensor(grid, mesh, [Shard(axis)]) for axis in range(3))
    state = {
        "model": {"rows": rows, "columns": columns.bfloat16(), "turned": grid.permute(2, 0, 1)},
        "optim": {
            "state": {"rows": {"step": torch.tensor(7.0), "exp_avg_sq": last}},
            "param_groups": [{"betas": (0.9, 0.95)}],
        },
        "scheduler": {"last_epoch": 7},
    }
    dcp.save(state, storage_writer=dcp.FileSystemWriter(f"dcp_{ranks}"))
    if ranks == 2:
        dcp.save({"model": {"rows": rows}}, checkpoint_id="dcp_alone", use_collectives=False)
    torch.distributed.destroy_process_group()


def deepspeed_files():
    import torch

    for stage, ranks in ((1, 1), (3, 1), (3, 2)):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(zero, (ranks, stage, folder), ranks)


def zero(rank, ranks, stage, meeting):
    """Three steps in bfloat16, with a gradient of 2 and a learning rate of 0."""
    import deepspeed
    import torch

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    torch.distributed.init_process_group("gloo", f"file://{meeting}/store", rank=rank, world_size=ranks)
    model = torch.nn.Linear(4, 1, bias=False)
    model.weight.data = torch.tensor(GRID).flatten()[None, :4].clone()
    adam = torch.optim.Adam(model.parameters(), lr=0)
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_clipping": 0,
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 100, "allgather_bucket_size": 100},
    }
    scheduler = torch.optim.lr_scheduler.StepLR(adam, 2)
    engine = deepspeed.initialize(model=model, optimizer=adam, lr_scheduler=scheduler, config=config)[0]
    for _ in range(3):
        engine.backward(engine(torch.full((1, 4), 2.0).bfloat16()).sum())
        engine.step()
    engine.save_checkpoint(f"zero{stage}_on_{ranks}")
    for script in Path(f"zero{stage}_on_{ranks}").glob("*.py"):
        script.unlink(missing_ok=True)


def boosted_files():
    import lightgbm
    import xgboost

    x = np.random.default_rng(0).normal(size=(90, 2))
    y = (x[:, 0] > 0).astype(int) + (x[:, 1] > 0)
    settings = {
        "objective": "multi:softprob",
        "num_class": 3,
        "max_depth": 1,
        "booster": "dart",
        "rate_drop": 0.5,
    }
    data = xgboost.DMatrix(x, y)
    xgboost.train(settings, data, 2).save_model(OUT / "xgboost_2.json")
    xgboost.train(settings, data, 1, xgb_model=OUT / "xgboost_2.json").save_model(OUT / "xgboost_3.ubj")
    settings = {"objective": "multiclass", "num_class": 3, "num_leaves": 2, "boosting": "dart", "verbose": -1}
    lightgbm.train(settings, lightgbm.Dataset(x, y), 2).save_model(OUT / "lightgbm_2.txt")
    resumed = lightgbm.train(settings, lightgbm.Dataset(x, y), 1, init_model=OUT / "lightgbm_2.txt")
    resumed.save_model(OUT / "lightgbm_3.txt")


def tensorflow_files():
    import keras
    import tensorflow as tf

    kinds = {kind: tf.Variable(tf.cast(GRID, kind)) for kind in ("bfloat16", "float16", "float32", "float64")}
    adam = tf.compat.v1.train.AdamOptimizer()
    adam.apply_gradients([(tf.constant(GRID), slotted := tf.Variable(GRID))])
    tf.train.Checkpoint(**kinds, net=slotted, solver=adam, step=tf.Variable(7)).write("tf_slots/ckpt-7")
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(3, use_bias=False)])
    adam = keras.optimizers.Adam()
    adam.apply_gradients([(tf.fill([2, 3], 2.0), model.weights[0])])
    model.set_weights([GRID[0, :2]])
    tf.train.Checkpoint(model=model, optimizer=adam).write("tf_keras/ckpt-1")


if __name__ == "__main__":
    OUT.mkdir(exist_ok=True)
    os.chdir(OUT)
    for name in sys.argv[1:]:
        globals()[f"{name}_files"]()
