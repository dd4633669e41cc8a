"""JAX's values in a state, in `log` and in files, on four CPU devices."""

import subprocess
import sys

import equinox as eqx
import flax.linen
import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import safetensors
from flax import nnx
from flax.core import freeze
from flax.training.train_state import TrainState
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import lastgood


def bits(tree):
    def describe(leaf):
        if not isinstance(leaf, jax.Array | np.ndarray):
            return leaf
        is_key = jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return jax.typeof(leaf), np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes()

    return [describe(leaf) for leaf in jax.tree.leaves(tree)]


def train_state(seed, steps=0):
    model = flax.linen.Dense(3)
    params = freeze(model.init(jax.random.key(seed), jnp.ones(2)))
    tx = optax.chain(optax.clip(1.0), optax.inject_hyperparams(optax.adamw)(0.1), optax.ema(0.9))
    state = TrainState.create(apply_fn=model.apply, params=params, tx=tx)
    for _ in range(steps):
        state = jax.jit(lambda it: it.apply_gradients(grads=it.params))(state)
    return state


def odd_values(seed):
    numbers = jnp.arange(6.0).reshape(2, 3) + seed
    types = jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float8_e3m4, jnp.int4, jnp.complex64, bool
    keys = [jax.random.split(jax.random.key(seed, impl=impl), 3) for impl in ("threefry2x32", "rbg")]
    rest = {"weak": jnp.full(2, 1.0 + seed), "empty": jnp.zeros((0, 3)), "old key": jax.random.PRNGKey(seed), "n": seed}
    return [numbers.astype(it) for it in types], keys, rest


TREES = {
    "a train state": lambda seed: train_state(seed, steps=2 * seed),
    "an equinox module": lambda seed: eqx.nn.Sequential(
        [eqx.nn.MLP(2, 2, 3, 1, key=jax.random.key(seed)), jax.nn.relu]
    ),
    "an nnx state": lambda seed: nnx.state(nnx.Linear(2, 3, rngs=nnx.Rngs(seed))),
    "odd values": odd_values,
}


@pytest.mark.parametrize("abstract", [False, True])
@pytest.mark.parametrize("name", TREES)
def test_a_pytree_comes_back_with_the_live_structure(run, name, abstract):
    saved, live = TREES[name](1), TREES[name](0)
    before = bits(live)
    run.commit_async(1, {"tree": saved})
    state = {"tree": eqx.filter_eval_shape(lambda: live) if abstract else live}
    assert run.resume(state) == 1
    assert bits(state["tree"]) == bits(saved) != before == bits(live)
    assert jax.tree.structure(state["tree"]) == jax.tree.structure(live)


def test_two_keys_that_share_a_tree_at_the_start_each_get_their_own(run):
    run.commit(1, {"params": {"w": jnp.ones(2)}, "ema": {"w": jnp.full(2, 2.0, jnp.float32)}})
    state = dict.fromkeys(["params", "ema"], {"w": jnp.zeros(2)})  # noqa: RUF024
    run.resume(state)
    assert (state["params"]["w"].tolist(), state["ema"]["w"].tolist()) == ([1, 1], [2, 2])


def test_nnx_modules_and_optimizers_are_restored_in_place(run):
    def build(seed):
        rngs = nnx.Rngs(seed)
        model = nnx.Sequential(nnx.Linear(2, 3, rngs=rngs), nnx.BatchNorm(3, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        model.scale = jnp.float32(seed + 1)
        return model, nnx.Optimizer(model, optax.adamw(0.1), wrt=nnx.Param)

    @nnx.jit
    def update(model, optimizer):
        optimizer.update(model, nnx.grad(lambda it: (it(jnp.eye(2)) * it.scale).sum())(model))

    saved = build(0)
    update(*saved)
    run.commit(1, {"both": saved})
    update(*saved)
    abstract = nnx.eval_shape(lambda: build(1))
    # Flax leaves a tracer in place of an array that is in no variable.
    abstract[0].scale = nnx.data(jnp.float32(0))
    for live in build(1), abstract:
        run.resume({"both": live})
        update(*live)
        assert bits(live) == bits(saved)


def sharded(shape, *axes):
    return NamedSharding(jax.make_mesh(shape, ("x", "y"), (AxisType.Auto,) * 2), PartitionSpec(*axes))


def test_shards_are_stored_once_and_come_back_on_any_sharding(run):
    whole, keys = (
        np.random.default_rng(0).standard_normal((512, 64), np.float32),
        jax.random.split(jax.random.key(0), 4),
    )
    run.commit(1, jax.device_put({"w": whole, "keys": keys}, sharded((2, 2), "x")))
    assert sum(it.stat().st_size for it in (run.path / "packs").iterdir()) < 1.1 * whole.nbytes
    for sharding in sharded((4, 1), "x"), sharded((2, 2), "y", "x"), sharded((1, 2)), sharded((2, 2), None, ("x", "y")):
        state = {"w": jax.ShapeDtypeStruct(whole.shape, whole.dtype, sharding=sharding), "keys": None}
        run.resume(state)
        assert state["w"].sharding == sharding and np.array_equal(state["w"], whole) and (state["keys"] == keys).all()
    with jax.set_mesh(jax.make_mesh((4,), ("x",), (AxisType.Explicit,))):
        state = jax.eval_shape(lambda: jax.reshard({"w": jnp.zeros_like(whole), "keys": keys}, PartitionSpec("x")))
        run.resume(state)
        assert [len(it.addressable_shards[3].data) for it in (state["w"], state["keys"])] == [128, 1]
    assert np.array_equal(run.load(key="w"), whole)


def test_a_state_that_does_not_fit_or_has_no_data_is_refused_by_name(run):
    run.commit(1, {"train": train_state(0, 1), "key": jax.random.key(0)})
    state = {"train": train_state(0).replace(params={"params": {"bias": jnp.ones(4)}}), "key": jnp.zeros(2, jnp.uint32)}
    with pytest.raises(lastgood.MismatchError) as error:
        run.resume(state)
    assert all(it in str(error.value) for it in ("['bias']: float32 [4] here", "['kernel']: only in", "random keys"))
    donated = jnp.ones(3)
    jax.jit(lambda it: it + 1, donate_argnums=0)(donated)
    for value, cause in (donated, "donated"), (jax.ShapeDtypeStruct((1,), jnp.int8), "abstract"):
        with pytest.raises(lastgood.UnsupportedValueError, match=rf"state\['a'\]\[0\].*{cause}"):
            run.commit(2, {"a": [value]})


def test_an_asynchronous_commit_copies_nothing_and_survives_donation(run):
    add, weights = jax.jit(lambda it: it + 1, donate_argnums=0), jnp.zeros(20_000_000)
    for step in range(3):
        run.commit_async(step, {"weights": weights})
        weights = add(weights)
        assert run.counters.usage("host").peak_bytes < weights.nbytes / 2
    assert all((run.load(step)["weights"] == step).all() for step in range(3))
    # Once the commit has let go, the buffer is donated again.
    run.commit_async(3, {"weights": weights}).wait()
    run.steps()
    add(weights)
    assert weights.is_deleted()


@pytest.mark.parametrize("kind", ["data set", "loader"])
def test_grains_iterators_resume_exactly(run, kind):
    def batches():
        if kind == "loader":
            sampler = grain.samplers.IndexSampler(20, grain.sharding.NoSharding(), shuffle=True, seed=0)
            return iter(grain.DataLoader(data_source=range(20), sampler=sampler))
        numbers = grain.MapDataset.range(20).seed(0).shuffle().repeat().random_map(lambda it, rng: it + rng.random())
        return iter(grain.experimental.WindowShuffleIterDataset(numbers.to_iter_dataset(), window_size=6, seed=1))

    first, second = batches(), batches()
    for _ in range(15):
        next(first)
    run.commit(1, {"batches": first})
    run.resume({"batches": second})
    assert [next(first) for _ in range(30)] == [next(second) for _ in range(30)]


def test_log_does_not_wait_for_the_device_and_loses_nothing_to_donation(run):
    blocker = jax.jit(lambda it: jax.lax.fori_loop(0, 40, lambda _, square: jnp.tanh(square @ square), it).sum() * 0)
    late = blocker(jnp.ones((1500, 1500)))
    count, add = late + 1, jax.jit(lambda it: it + 1, donate_argnums=0)
    for step in range(1, 4):
        run.log(step, {"count": count, "half": {"a": count.astype(jnp.bfloat16)[None]}, "plain": step})
        count = add(count)
    run.log(4, {"count": 4.0})
    assert not late.is_ready()
    assert [run.scalars(name)[1].tolist() for name in ("count", "half/a")] == [[1, 2, 3, 4], [1, 2, 3]]
    with pytest.raises(lastgood.UsageError, match=r"'w'.*Histogram"):
        run.log(5, {"w": jnp.ones(2)})
    run.log(5, {"w": lastgood.Histogram(jnp.arange(9.0, dtype=jnp.bfloat16)), "i": lastgood.Image(jnp.zeros((4, 4)))})
    assert run.media_names() == ["i", "w"]


def test_record_and_the_guard_take_jaxs_values(run):
    state, seen = {"w": jnp.zeros(4, jnp.bfloat16)}, []
    with pytest.warns(lastgood.RunWarning, match="going back to step 2"):
        for step in run.loop(state, 6, commit_every=2, guard="loss"):
            state["w"] += jnp.nan if step == 5 and step not in seen else 1
            seen.append(step)
            run.record(step, {"w": jax.device_put(state["w"], sharded((4, 1), "x"))})
            run.log(step, {"loss": state["w"].sum()})
    assert state["w"].tolist() == [6] * 4 and seen == [1, 2, 3, 4, 5, 3, 4, 5, 6]
    assert (run.recorded("w").dtype, run.recorded("w").stats.max) == ("bfloat16", 6)


def test_an_export_has_the_pytrees_names(run, tmp_path):
    model = nnx.Sequential(nnx.Linear(2, 4, param_dtype=jnp.bfloat16, rngs=nnx.Rngs(0)))
    run.commit(1, {"train": (train := train_state(0, 1)), "model": model})
    run.export(tmp_path / "params.safetensors", key="train/params")
    with safetensors.safe_open(tmp_path / "params.safetensors", "flax") as file:
        assert file.keys() == ["params/bias", "params/kernel"]
        assert (file.get_tensor("params/kernel") == train.params["params"]["kernel"]).all()
    run.export(tmp_path / "model.safetensors", key="model")
    with safetensors.safe_open(tmp_path / "model.safetensors", "flax") as file:
        assert file.get_tensor("layers/0/kernel").dtype == jnp.bfloat16


def test_a_job_goes_on_from_orbaxs_checkpoint(tmp_path):
    def build(seed):
        model = nnx.Linear(2, 4, param_dtype=jnp.bfloat16, rngs=nnx.Rngs(seed))
        rows = jax.device_put(jnp.arange(8.0) + seed, sharded((4, 1), "x"))
        return {"train": train_state(seed, seed), "model": nnx.state(model), "key": jax.random.key(seed), "rows": rows}

    with ocp.CheckpointManager(tmp_path / "orbax") as manager:
        for step in 9, 10:
            items = {"state": ocp.args.StandardSave(build(step // 5)), "notes": ocp.args.JsonSave({"epoch": step})}
            manager.save(step, args=ocp.args.Composite(**items))
    command = sys.executable, "-m", "lastgood", "import", tmp_path / "run", tmp_path / "orbax"
    assert subprocess.run(command, check=True, capture_output=True).stderr == b""
    with lastgood.open(tmp_path / "run") as run:
        assert run.resume(state := {"state": build(0), "notes": None}) == 10
        assert state["notes"] == {"epoch": 10}
        assert [it[1] for it in bits(state["state"])] == [it[1] for it in bits(build(2))]
        run.import_file(tmp_path / "orbax" / "9" / "state", step=11, key="old")
        assert run.load(key="old/rows").tolist() == list(range(1, 9))
        (tmp_path / "orbax" / "9" / "state" / "_METADATA").write_text("{")
        with pytest.raises(lastgood.UsageError, match="Orbax cannot read"):
            run.import_file(tmp_path / "orbax" / "9", step=12)
