"""`run.loop` and its guard."""

import datetime
import json
import math
import multiprocessing
import os
import signal
import time
import warnings

import pytest
import torch
import torch.distributed as dist
from jobs import history
from test_ranks import assert_equal, command, launch

import lastgood
from lastgood.torch import Loader

pytestmark = pytest.mark.filterwarnings("ignore:.*going back to step")


def test_it_resumes_and_commits_by_steps_and_at_the_end_but_never_a_step_that_raised(tmp_path):
    def train(fails_at=None):
        state = {"total": 0}
        with lastgood.open(tmp_path) as run:
            for step in run.loop(state, 25, commit_every=10):
                state["total"] += step
                assert step != fails_at
            return run.steps(), state["total"]

    with pytest.raises(AssertionError):
        train(fails_at=20)
    assert train() == train() == ([10, 20, 25], 325)


def test_it_commits_by_time_and_on_a_stop_request(tmp_path, monkeypatch):
    now = [0]
    monkeypatch.setattr("lastgood._loop.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    with lastgood.open(tmp_path, handle_signals=True) as run:
        for step in run.loop({}, None, commit_every="5 Mins"):
            now[0] += 100
            if step == 7:
                os.kill(os.getpid(), signal.SIGTERM)
        assert run.steps() == [3, 6, 7]
        with pytest.raises(lastgood.NotFoundError, match="the nearest are 3 and 6"):
            run.resume({}, 5)


@pytest.mark.parametrize("every", [0, "5", "soon", "0s", "3 days", 1.5, datetime.timedelta(0)])
def test_a_bad_interval_is_refused_at_the_call(tmp_path, every):
    with lastgood.open(tmp_path) as run, pytest.raises(lastgood.UsageError, match="commit_every"):
        run.loop({}, 5, commit_every=every)


def timed(path):
    with lastgood.open(path) as run:
        for _ in run.loop({}, 6, commit_every="1ms" if dist.get_rank() else "1h"):
            time.sleep(0.002)
        return run.steps()


def test_ranks_agree_on_a_timed_commit(tmp_path):
    assert launch(2, timed, tmp_path)[0] == [1, 2, 3, 4, 5, 6]


def job(path, faults, *, guard="loss", skips=(), kill_at=None, every=10):
    """`faults` go by a batch's position. `kill_at` counts the steps of this call, repeated ones too."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1))
    optimizer, loader = torch.optim.Adam(model.parameters()), Loader(torch.randn(4000, 4), 16)
    state = {"model": model, "optimizer": optimizer, "loader": loader}
    model = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model
    with warnings.catch_warnings(), lastgood.open(path, keep_last=1) as run:
        warnings.filterwarnings("ignore", ".*going back to step")
        for count, step in enumerate(run.loop(state, 60, commit_every=every, guard=guard)):
            if count == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)
            while loader.position in skips:
                loader.skip(1)
            loss = (model(next(loader)) - 1).square().mean()
            fault = faults.get(loader.last_batch.position) if run.rank == run.world_size - 1 else None
            if fault == "once":
                fault = faults.pop(loader.last_batch.position) and "nan"
            loss = loss * {"nan": math.nan, "spike": 3000}.get(fault, 1)
            optimizer.zero_grad()
            (loss * (math.nan if fault == "gradient" else 1)).backward()
            optimizer.step()
            run.log(step, {"loss": loss})
        outline = [
            (it.step, it.to_step, it.cause, [batch["position"] for batch in it.skipped]) for it in run.rollbacks()
        ]
        return state["model"].state_dict(), outline


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ({24: "once"}, [(25, 20, "transient", [])]),
        ({2: "nan", 44: "spike"}, [(3, 0, "data", [2]), (44, 40, "data", [44])]),
        # The checkpoint of step 30 has the bad update, and only the next loss shows it.
        ({29: "gradient"}, [(31, 20, "data", [29, 30, 31])]),
        (dict.fromkeys(range(35, 39), "nan"), [(36, 30, "data", list(range(32, 39)))]),
    ],
)
def test_the_guard_ends_with_the_bits_of_a_run_that_never_saw_the_fault(tmp_path, faults, expected):
    weights, rollbacks = job(tmp_path / "run", dict(faults))
    assert rollbacks == expected
    skips = {position for *_, skipped in expected for position in skipped}
    assert_equal(weights, job(tmp_path / "calm", {}, guard=None, skips=skips)[0])
    assert history(tmp_path / "run") == history(tmp_path / "calm")


def test_each_rollback_is_a_warning_and_a_line_in_show(tmp_path):
    with (
        pytest.warns(lastgood.RunWarning, match="loss was nan at step 2; going back to step 0"),
        lastgood.open(tmp_path) as run,
    ):
        values = iter([1.0, math.nan, 1.0, 1.0])
        for step in run.loop({}, 2, commit_every=5, guard="loss"):
            run.log(step, {"loss": next(values)})
    assert "loss was nan  transient" in command("show", tmp_path)[1]
    assert json.loads(command("show", tmp_path, "--json")[1])["rollbacks"][0]["to_step"] == 0


def test_a_kill_at_any_point_of_a_rollback_changes_nothing(tmp_path):
    faults = {24: "nan", 29: "gradient", 45: "spike"}
    weights, rollbacks = job(tmp_path / "calm", faults)
    for kills in ([25, 3, 5, 12], [24, 5, 6, 11, 11, 14], [30, 10, 9, 13]):
        path = tmp_path / str(kills[0])
        for count in kills:
            process = multiprocessing.get_context("forkserver").Process(
                target=job, args=(path, faults), kwargs={"kill_at": count}
            )
            process.start()
            process.join()
            assert process.exitcode == -signal.SIGKILL
        found = job(path, faults)
        assert_equal(found[0], weights)
        assert [it[2:] for it in found[1]] == [it[2:] for it in rollbacks]


def test_a_decision_that_was_not_carried_out_is_carried_out_at_the_next_start(tmp_path, monkeypatch):
    decide, decisions = lastgood._guard.Guarding.decide, []

    def and_die(own, step):
        decisions.append(decide(own, step))
        raise KeyboardInterrupt

    weights, rollbacks = job(tmp_path / "calm", {29: "gradient"})
    monkeypatch.setattr("lastgood._guard.Guarding.decide", and_die)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            job(tmp_path / "run", {29: "gradient"})
    found = job(tmp_path / "run", {29: "gradient"})
    assert_equal(found[0], weights)
    assert found[1] == rollbacks


def test_the_cap_survives_a_restart_and_a_run_without_a_loader_says_what_it_lacks(tmp_path):
    for _ in range(2):
        with pytest.raises(lastgood.GuardError, match=r"used up its 3 rollbacks.*lastgood rerun"):
            job(tmp_path / "run", dict.fromkeys(range(15, 99), "nan"), guard=lastgood.Guard("loss", max_rollbacks=3))
    with lastgood.open(tmp_path / "bare") as run, pytest.raises(lastgood.GuardError, match="no batch to skip"):
        for step in run.loop({}, 5, commit_every=2, guard="loss"):
            run.log(step, {"loss": math.inf if step == 4 else 1.0})
    with lastgood.open(tmp_path / "bare", readonly=True) as run:
        assert [(it.fault, it.cause, it.skipped) for it in run.rollbacks()] == [("loss was inf", "data", [])]
    assert "it came again; nothing was skipped" in command("show", tmp_path / "bare")[1]
    with lastgood.open(tmp_path / "typo") as run, pytest.warns(lastgood.RunWarning, match="no value of 'los'"):
        list(run.loop({}, 5, commit_every=2, guard="los"))


def test_ranks_roll_back_together(tmp_path):
    (first, rollbacks), (second, _) = launch(2, job, tmp_path, {24: "spike"})
    assert rollbacks == [(25, 20, "data", [24])]
    assert_equal(first, second)


def test_replay_finds_a_spike_by_the_same_rule(tmp_path):
    job(tmp_path, {44: "spike"}, guard=None)
    assert command("replay", tmp_path)[0] == 0
    status, report = command("replay", tmp_path, "--recommended")
    assert status == 1 and "First hit: loss at step 45" in report and "--step 45 --trace" in report


class Poisoned:
    """Sample 7 has a token that the models below answer with a NaN."""

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return torch.arange(index % 8, index % 8 + 8).masked_fill(torch.tensor(index == 7), 31)


def poison(embedding):
    embedding.register_forward_hook(lambda _, tokens, output: output * (math.nan if (tokens[0] == 31).any() else 1))


def under_transformers(path, guard, poisons):
    from transformers_job import build

    trainer = build(
        path.parent, path, options={"guard": guard, "resumable_data": True}, num_train_epochs=1, eval_strategy="no"
    )
    trainer.train_dataset = [{"input_ids": row, "labels": row} for row in map(Poisoned().__getitem__, range(40))]
    if poisons:
        poison(trainer.model.transformer.wte)
    trainer.train()
    return trainer.model.state_dict()


def under_lightning(path, guard, poisons):
    import lightning_trainer as fitting

    class Model(fitting.Model):
        def __init__(self):
            super().__init__()
            if poisons:
                poison(self.gpt.transformer.wte)

    trainer = fitting.make_trainer(max_epochs=1)
    lastgood.lightning.attach(trainer, path, commit_every=3, guard=guard, resumable_data=True)
    return fitting.fit(trainer, torch.utils.data.DataLoader(Poisoned(), 2, shuffle=True), Model).state_dict()


@pytest.mark.parametrize("train", [under_transformers, under_lightning])
def test_both_trainers_take_a_guard(tmp_path, train):
    weights = train(tmp_path / "run", "loss", poisons=True)
    with lastgood.open(tmp_path / "run", readonly=True) as run:
        (rollback,) = run.rollbacks()
        assert rollback.cause == "data" and len(rollback.skipped) == 2 and run.steps()[-1] == 9
        run.fork(tmp_path / "fork", 0)
    # The fork inherits the skips, and meets no fault.
    assert_equal(train(tmp_path / "fork", None, poisons=False), weights)
