"""Writes orbax/ beside itself. Run it in the frameworks' environment."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from jax.sharding import NamedSharding, PartitionSpec

jax.config.update("jax_num_cpu_devices", 4)
ROOT = Path(__file__).resolve().parent / "orbax"
MESH = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("x", "y"))
LAYOUTS = {
    "ocdbt": ({}, ("x", "y"), None),
    "ocdbt_zarr3": ({"use_zarr3": True}, (None, ("x", "y")), 4096),
    "plain": ({"use_ocdbt": False}, (None, "y"), None),
    "plain_zarr3": ({"use_ocdbt": False, "use_zarr3": True}, ("x",), None),
}

shutil.rmtree(ROOT, ignore_errors=True)
for name, (options, axes, chunk_bytes) in LAYOUTS.items():
    table = (jnp.arange(160 * 128.0) % 13).reshape(160, 128)
    kernel = jnp.arange(32, dtype=jnp.bfloat16).reshape(4, 8)
    params = jax.device_put({"table": table, "kernel": kernel}, NamedSharding(MESH, PartitionSpec(*axes)))
    trained = {"kernel": jnp.arange(32.0).reshape(4, 8)}
    _, moments = optax.scale_by_adam(0.5, 0.75).update(trained, optax.scale_by_adam().init(trained))
    state = {"params": params, "opt_state": moments, "step": 7}
    chunks = jax.tree.map(lambda _, size=chunk_bytes: ocp.SaveArgs(chunk_byte_size=size), state)
    handlers = {"state": ocp.PyTreeCheckpointHandler(**options), "data_iter": ocp.JsonCheckpointHandler()}
    items = {"state": ocp.args.PyTreeSave(state, chunks), "data_iter": ocp.args.JsonSave({"position": 3})}
    saver = ocp.Checkpointer(ocp.CompositeCheckpointHandler(**handlers))
    saver.save(ROOT / name / "7", ocp.args.Composite(**items))
for marker in ROOT.rglob("commit_success.txt"):
    marker.write_text("")  # It names the folder.
