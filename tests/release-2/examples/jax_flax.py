"""Train a Flax model with optax, on data from Grain, sharded over all devices.

    JAX_NUM_CPU_DEVICES=4 python examples/jax_flax.py runs/jax

Kill it at any moment and run it again, with another number of devices if you like.
"""

import argparse
from typing import Any

import flax.linen as nn
import grain
import jax
import numpy as np
import optax
from flax.training.train_state import TrainState
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import lastgood


class Model(nn.Module):  # type: ignore[misc]
    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, points: jax.Array) -> Any:
        return nn.Dense(1)(nn.Dropout(0.1, deterministic=False)(nn.gelu(nn.Dense(128)(points))))


@jax.jit(donate_argnums=(0, 1))
def train_step(train: Any, key: jax.Array, points: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
    key, dropout = jax.random.split(key)

    def loss_of(params: Any) -> Any:
        outputs = train.apply_fn(params, points, rngs={"dropout": dropout})
        return optax.squared_error(outputs[:, 0], jax.numpy.sin(points).sum(1)).mean()

    loss, gradients = jax.value_and_grad(loss_of)(train.params)
    return train.apply_gradients(grads=gradients), key, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", default="runs/jax", help="the run's folder or URL")
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()

    mesh = jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,))
    points = np.random.default_rng(0).standard_normal((4096, 16), np.float32)
    batches = iter(grain.MapDataset.source(points).shuffle(0).repeat().to_iter_dataset().batch(48))
    params = Model().init(jax.random.key(0), points[:1])
    train = TrainState.create(apply_fn=Model().apply, params=params, tx=optax.adamw(1e-3))
    state = jax.device_put({"train": train, "key": jax.random.key(1)}, NamedSharding(mesh, PartitionSpec()))
    state["batches"] = batches

    with lastgood.open(args.run, keep_last=3, handle_signals=True) as run:
        for step in run.loop(state, args.steps, commit_every=100):
            batch = jax.device_put(next(batches), NamedSharding(mesh, PartitionSpec("data")))
            state["train"], state["key"], loss = train_step(state["train"], state["key"], batch)
            run.log(step, {"loss": loss})
            if step % 100 == 0:
                print(f"step {step}: loss {loss:.4f}", flush=True)


if __name__ == "__main__":
    main()
