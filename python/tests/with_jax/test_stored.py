"""Every build must resume the JAX state that a release wrote. Run this file to write a new format's."""

import shutil
import sys
from pathlib import Path

import grain
import jax
import pytest
from fixtures import new_fixture
from flax import nnx
from test_pytrees import bits, odd_values

import lastgood

FIXTURES = Path(__file__).parents[3] / "tests" / "fixtures"


def live(seed):
    mesh = jax.make_mesh((2, 2), ("rows", "columns"))
    whole = seed + jax.numpy.arange(16).reshape(4, 4)
    batches = iter(grain.MapDataset.range(99).to_iter_dataset())
    for _ in range(seed):
        next(batches)
    return {
        "values": odd_values(seed),
        "sharded": jax.device_put(whole, jax.NamedSharding(mesh, jax.P("rows", "columns"))),
        "model": nnx.BatchNorm(2, scale_init=nnx.initializers.constant(seed), rngs=nnx.Rngs(0)),
        "batches": batches,
    }


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("format-*/jax")), ids=lambda path: path.parent.name)
def test_a_stored_state_comes_back(fixture, tmp_path):
    with lastgood.open(shutil.copytree(fixture, tmp_path / "run")) as run:
        assert run.resume(state := live(0)) == 1
    expected = live(3)
    assert next(state.pop("batches")) == next(expected.pop("batches")) == 3
    assert bits(state) == bits(expected)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    with new_fixture(sys.argv[1]) as run:
        run.commit(1, live(3))
