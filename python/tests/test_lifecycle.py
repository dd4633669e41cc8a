"""Retention and forks."""

import shutil

import numpy as np
import pytest

import lastgood


def train(run, state, steps, rate=1.0):
    for step in steps:
        state["w"] += rate
        run.log(step, {"val_loss": abs(step - 3)})
        run.commit(step, state)


def new_state():
    return {"w": np.zeros(10_000)}


@pytest.mark.parametrize(("goal", "kept", "best"), [("min", [3, 4, 8, 9], 3), ("max", [4, 8, 9], 9)])
def test_retention_and_the_best_step(tmp_path, goal, kept, best):
    state = new_state()
    with lastgood.open(tmp_path / "run", keep_last=2, keep_every=4, keep_best=("val_loss", goal)) as run:
        train(run, state, range(1, 10))
        assert run.steps() == kept
    with lastgood.open(tmp_path / "run", readonly=True) as reader:
        assert reader.load("best")["w"][0] == best
        with lastgood.open(reader.fork(tmp_path / "fork", "best")) as fork:
            assert fork.steps()[-1] == best
    with lastgood.open(tmp_path / "run") as run:
        assert run.resume(state, "best") == best == state["w"][0]


@pytest.mark.parametrize(
    "options",
    [
        {"keep_last": 0},
        {"keep_last": True},
        {"keep_every": 2.5},
        {"keep_best": "val_loss"},
        {"keep_best": ("min", "val_loss")},
        {"keep_last": 1, "readonly": True},
    ],
)
def test_bad_retention_is_refused_by_name_and_creates_nothing(tmp_path, options):
    with pytest.raises(lastgood.UsageError, match=next(iter(options))):
        lastgood.open(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_fork_with_a_new_rate_warns_and_trains_on(tmp_path):
    with lastgood.open(tmp_path / "run", config={"lr": 1.0}) as run:
        train(run, new_state(), range(1, 5))
        path = run.fork(tmp_path / "fork", 2)
        assert path == tmp_path / "fork"
        with pytest.warns(lastgood.RunWarning, match="lr"):
            fork = lastgood.open(path, config={"lr": 0.5})
        with fork:
            state = new_state()
            train(fork, state, range(fork.resume(state) + 1, 6), 0.5)
            assert fork.load()["w"][0] == 3.5 and fork.scalars("val_loss")[0].tolist() == [1, 2, 3, 4, 5]
            assert [(it.forked_from, it.resumed_from) for it in fork.attempts() if it.forked_from] == [(run.path, 2)]
        assert run.load()["w"][0] == 4


@pytest.mark.parametrize("copy", [False, True])
def test_a_fork_is_whole_after_its_parent_is_deleted(tmp_path, copy):
    with lastgood.open(tmp_path / "run") as run:
        run.import_dataset("x", np.eye(100))
        train(run, new_state(), range(1, 4))
        run.resume(new_state(), 1)
        path = run.fork(tmp_path / "fork", copy=copy, attempt=1)
        with pytest.raises(lastgood.UsageError, match="empty folder"):
            run.fork(path)
    assert {pack.stat().st_nlink for pack in path.glob("packs/*")} == {1 if copy else 2}
    shutil.rmtree(tmp_path / "run")
    with lastgood.open(path) as fork:
        assert [fork.load(step)["w"][-1] for step in fork.steps()] == [1, 2, 3]
        assert np.array_equal(fork.dataset("x").to_scipy().toarray(), np.eye(100))
