"""JAX and optax, with Orbax's CheckpointManager."""

import jax
import jax.numpy as jnp
import job
import optax
import orbax.checkpoint as ocp

optimizer = optax.adamw(3e-3)


def loss_of(params, inputs, labels):
    hidden = jnp.tanh(inputs @ params["hidden"]["kernel"] + params["hidden"]["bias"])
    logits = hidden @ params["head"]["kernel"] + params["head"]["bias"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


@jax.jit
def train(state, inputs, labels):
    loss, gradients = jax.value_and_grad(loss_of)(state["params"], inputs, labels)
    updates, moments = optimizer.update(gradients, state["opt_state"], state["params"])
    return {"params": optax.apply_updates(state["params"], updates), "opt_state": moments}, loss


def dense(seed, *shape):
    return {"kernel": 0.1 * jax.random.normal(jax.random.key(seed), shape), "bias": jnp.zeros(shape[1])}


params = {"hidden": dense(0, job.INPUTS, job.HIDDEN), "head": dense(1, job.HIDDEN, job.CLASSES)}
state = {"params": params, "opt_state": optimizer.init(params)}
manager = ocp.CheckpointManager(job.checkpoints)
if done := manager.latest_step() or 0:
    state = manager.restore(done, args=ocp.args.StandardRestore(state))
    if job.options.drop_optimizer:
        state["opt_state"] = optimizer.init(state["params"])

for step in range(done + 1, job.options.steps + 1):
    state, loss = train(state, *job.batch(step))
    print(f"step {step} | loss {loss:.6f}", flush=True)
    if step % job.SAVE_EVERY == 0:
        manager.save(step, args=ocp.args.StandardSave(state))
        manager.wait_until_finished()
    job.after(step)
