"""Commits and resumes of a JAX state of 1 GB, beside Orbax."""

import itertools
from pathlib import Path
from typing import Any

import jax
import optax
import orbax.checkpoint as ocp
from measure import interleave, remove, report, seconds

import lastgood


def trained() -> Any:
    """Return weights with distilgpt2's shapes, and AdamW's moments after a step."""
    block = {"qkv": (768, 2304), "out": (768, 768), "up": (768, 3072), "down": (3072, 768), "norms": (4, 768)}
    shapes = {"tokens": (50257, 768), "places": (1024, 768), "blocks": [block] * 6}
    keys = map(jax.random.key, itertools.count())
    params = jax.tree.map(lambda it: jax.random.normal(next(keys), it), shapes, is_leaf=lambda it: type(it) is tuple)
    optimizer = optax.adamw(1e-4)
    return jax.block_until_ready(
        {"params": params, "moments": optimizer.update(params, optimizer.init(params), params)[1]}
    )


def digest(state: Any) -> list[int]:
    return [int(leaf.view("int32").sum()) for leaf in jax.tree.leaves(state)]


def run(folder: Path, rounds: int) -> None:
    state, ours, theirs, orbax = trained(), folder / "ours", folder.absolute() / "orbax", ocp.StandardCheckpointer()
    pauses: dict[str, list[float]] = {"ours": [], "Orbax": []}

    def commit() -> float:
        remove(ours)
        with lastgood.open(ours) as opened:
            pending: list[lastgood.PendingCommit] = []
            pauses["ours"].append(seconds(lambda: pending.append(opened.commit_async(1, state))))
            return pauses["ours"][-1] + seconds(pending[0].wait)

    def save() -> float:
        remove(theirs)
        pauses["Orbax"].append(seconds(lambda: orbax.save(theirs, state)))
        return pauses["Orbax"][-1] + seconds(orbax.wait_until_finished)

    def abstract() -> Any:
        return jax.tree.map(lambda it: jax.ShapeDtypeStruct(it.shape, it.dtype, sharding=it.sharding), state)

    def checked(took: float, restored: Any) -> float:
        assert digest(restored) == digest(state)
        return took

    def resume() -> float:
        into = abstract()
        with lastgood.open(ours) as opened:
            return checked(seconds(lambda: jax.block_until_ready((opened.resume(into), into))), into)

    def restore() -> float:
        into, restored = abstract(), []
        return checked(
            seconds(lambda: restored.append(jax.block_until_ready(orbax.restore(theirs, into)))), restored[0]
        )

    for work, trials in [("commit", {"ours": commit, "Orbax": save}), ("resume", {"ours": resume, "Orbax": restore})]:
        # The first round warms both up.
        interleave(trials, 1)
        times = interleave(trials, rounds)
        report(f"JAX: {work}", times.pop("ours"), times, 0.6)
    times = {name: sorted(own[1:])[rounds // 2] for name, own in pauses.items()}
    report("JAX: loop blocked", times.pop("ours"), times, 1)
