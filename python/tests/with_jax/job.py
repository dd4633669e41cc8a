"""A small job over all devices of all processes, with donated buffers, dropout and Grain. It never imports torch."""

import argparse
import hashlib
import os
import signal
import sys
import warnings

sys.modules["torch"] = None

import grain  # noqa: E402
import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
import optax  # noqa: E402
from jax.sharding import AxisType, NamedSharding, PartitionSpec  # noqa: E402

import lastgood  # noqa: E402

parser = argparse.ArgumentParser()
parser.add_argument("run")
for option in "--mirror", "--coordinator":
    parser.add_argument(option)
for option in "--kill-at", "--process", "--nan-at":
    parser.add_argument(option, type=int)
args = parser.parse_args()
warnings.simplefilter("error", lastgood.RunWarning)
if args.coordinator:
    jax.distributed.initialize(args.coordinator, 2, args.process, coordinator_bind_address=args.coordinator)

mesh = jax.make_mesh((jax.device_count(),), ("all",), (AxisType.Auto,))
rows, everywhere = NamedSharding(mesh, PartitionSpec("all")), NamedSharding(mesh, PartitionSpec())
optimizer = optax.adamw(0.01)


def start():
    params = {"w": jax.random.normal(jax.random.key(0), (8, 4)), "b": jnp.zeros(4, jnp.bfloat16)}
    return {"params": params, "moments": optimizer.init(params), "key": jax.random.key(1)}


shardings = jax.tree.map(lambda it: rows if it.ndim == 2 else everywhere, jax.eval_shape(start))


@jax.jit(donate_argnums=0, out_shardings=(shardings, everywhere))
def update(train, batch):
    key, dropout = jax.random.split(train["key"])

    def loss_of(params):
        return jnp.square(batch * jax.random.bernoulli(dropout, 0.8, batch.shape) @ params["w"] + params["b"]).mean()

    loss, gradients = jax.value_and_grad(loss_of)(train["params"])
    changes, moments = optimizer.update(gradients, train["moments"], train["params"])
    return {"params": optax.apply_updates(train["params"], changes), "moments": moments, "key": key}, loss


samples = np.random.default_rng(jax.process_index()).standard_normal((50, 8), np.float32)
batches = iter(grain.MapDataset.source(samples).shuffle(0).repeat().to_iter_dataset().batch(4))
state = {"train": jax.jit(start, out_shardings=shardings)(), "batches": batches}
with lastgood.open(args.run, mirror=args.mirror, timeout=120) as run:
    for step in run.loop(state, 20, commit_every=3):
        batch = jax.make_array_from_process_local_data(rows, next(batches) * (np.nan if step == args.nan_at else 1))
        state["train"], loss = update(state["train"], batch)
        run.log(step, {"loss": loss})
        run.record(step, {"b": state["train"]["params"]["b"]})
        if step == args.kill_at:
            run.steps()
            run.flush(mirror=bool(args.mirror))
            run.stop_requested  # noqa: B018 (Every process has come this far.)
            os.kill(os.getpid(), signal.SIGKILL)
    resumed_from = run.attempts()[-1].resumed_from
weights = jax.device_put(state["train"]["params"]["w"], everywhere)
print("result", resumed_from, hashlib.sha256(np.asarray(weights).tobytes()).hexdigest())
