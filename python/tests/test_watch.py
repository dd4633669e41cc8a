"""Watching real training loops."""

import copy
import json
import subprocess
import sys
import time
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest

import lastgood

torch = pytest.importorskip("torch")
nn = torch.nn

EXAMPLE = Path(__file__).parents[2] / "examples" / "overflow.py"
COMMAND = [sys.executable, "-m", "lastgood"]
EVERYTHING = "tensor_too_large:abs_mean_gt=0"


def job():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(8, 1))
    loader = lastgood.torch.Loader(torch.randn(64, 4), 8, seed=0)
    return {"model": model, "optimizer": torch.optim.AdamW(model.parameters()), "loader": loader}


def train(state, batches=1):
    state["optimizer"].zero_grad()
    for _ in range(batches):
        state["model"](next(state["loader"])).square().mean().backward()
    state["optimizer"].step()


def watch(run, state, **options):
    return lastgood.torch.watch(run, state["model"], state["optimizer"], **options)


def test_watching_changes_no_bit(run):
    def outcome(watched):
        state = job()
        if watched:
            watch(run, state, values=True)
        for _ in range(5):
            train(state, batches=2)
        tensors = [*copy.deepcopy(state["model"]).state_dict().values(), torch.get_rng_state()]
        return [tensor.numpy().tobytes() for tensor in tensors]

    assert outcome(False) == outcome(True)
    assert run.recorded("4").step == 5


def test_tensors_come_in_execution_order(run):
    state = job()
    state["model"][0].bias.requires_grad_(False)
    with watch(run, state, values=True):
        train(state)
    train(state)
    names = [hit.name for hit in run.replay(EVERYTHING).hits if hit.step == 1]
    assert names[:5] == ["0", "1", "2", "3", "4"]
    assert [name.split(".")[0][-1] for name in names if name.startswith("gradients/")] == ["4", "4", "1", "1", "0"]
    assert [run.recorded(name).op for name in ("2", "0.weight", "0.bias")] == ["ReLU", "Parameter", "FrozenParameter"]
    assert np.array_equal(run.recorded("0.weight", 0).values, job()["model"][0].weight.detach().numpy())
    assert run.recorded("0.weight").step == 1


def test_the_graph_follows_the_data():
    from lastgood.torch._graph import Tracer

    model = nn.ModuleDict({name: nn.Linear(2, 2, bias=False) for name in "abc"})
    tracer = Tracer(model)

    def call(name, x):
        tracer.add(name, model[name], [y := model[name](x)])
        return y

    call("c", call("a", torch.ones(2)) + call("b", torch.ones(2)))
    inputs = {name: set(inputs) for name, _, inputs in tracer.nodes()}
    assert (inputs["b"], inputs["c"]) == ({"b.weight"}, {"a", "b", "c.weight"})


@pytest.mark.parametrize("watch_first", [False, True])
def test_steps_follow_resumes_accumulation_and_evaluation(run, watch_first):
    state = job()
    run.commit(6, state)
    run.commit(9, state)
    watcher = watch(run, state, every=2) if watch_first else None
    run.resume(state, 6)
    watcher = watcher or watch(run, state, every=2)
    for step in range(7, 11):
        assert watcher.step == step
        train(state, batches=3)
        with torch.no_grad():
            state["model"](torch.ones(5, 4))
        state["model"].eval()(torch.ones(5, 4))
        state["model"].train()
    assert [(hit.step, hit.last_step, hit.step_count) for hit in run.replay(EVERYTHING + "@0.weight").hits] == [
        (8, 10, 2)
    ] * 2
    assert run.recorded("4").shape == (8, 1)
    assert [batch["position"] for batch in run.batches(8)] == [3, 4, 5]
    watcher.step = 100
    train(state)
    assert (run.recorded("4").step, watcher.step) == (100, 101)


@pytest.mark.parametrize("fused", [False, True])
def test_an_update_that_the_scaler_skips_is_a_step(run, fused):
    state, scaler, original = job(), torch.amp.GradScaler("cpu"), torch.amp.GradScaler.step
    optimizer = torch.optim.AdamW(state["model"].parameters(), fused=fused)
    with lastgood.torch.watch(run, state["model"]) as watcher:
        for step in range(1, 5):
            assert watcher.step == step
            loss = state["model"](next(state["loader"])).square().mean()
            optimizer.zero_grad()
            scaler.scale(loss * (1e38 if step == 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
    assert torch.amp.GradScaler.step is original
    hashes = [run.recorded("0.weight", step).hash for step in (1, 2, 3)]
    assert hashes[0] == hashes[1] != hashes[2]
    assert {(hit.step, hit.lasting) for hit in run.replay().hits} == {(2, False)}


def test_a_module_with_several_outputs_has_slots(run):
    model = nn.LSTM(3, 5)
    with lastgood.torch.watch(run, model):
        model(torch.ones(2, 3))
    assert [run.recorded("LSTM", slot=slot).shape for slot in range(3)] == [(2, 5), (1, 5), (1, 5)]


def test_replay_finds_the_overflow_after_a_kill(tmp_path):
    example = [sys.executable, EXAMPLE, tmp_path]
    with subprocess.Popen([*example, "--overflow-at=25", "--steps=9999"], stdout=subprocess.PIPE, text=True) as trainer:
        reached = any(line.startswith("step 32: loss nan") for line in trainer.stdout)
        trainer.kill()
    assert reached
    replay = subprocess.run([*COMMAND, "replay", tmp_path, "--json"], capture_output=True, text=True)
    assert replay.returncode == 1, replay.stderr
    report = json.loads(replay.stdout)
    assert (report["hits"][0]["name"], report["hits"][0]["step"], report["last_good"]) == ("blocks.1.linear2", 25, 20)

    subprocess.run([*example, "--from-good", "--steps=40"], check=True, capture_output=True)
    with lastgood.open(tmp_path, readonly=True) as run:
        steps, losses = run.scalars("loss")
        assert steps.tolist() == list(range(1, 41))
        assert losses[30:].mean() < losses[10:20].mean()
        assert (run.replay().hits, run.last_good()) == ([], 40)


def test_another_process_steers_the_trainer(run, tmp_path):
    state, condition, script = job(), "tensor_too_large:max_gt=1000@4", tmp_path / "script"
    script.write_text(f"pause\nwatch {condition}\nrun -1\nview 4\nterminate\n")
    watcher, fault, deadline = watch(run, state), None, time.monotonic() + 60
    train(state)
    run.flush()
    with script.open() as commands:
        debugger = subprocess.Popen([*COMMAND, "debug", run.path], stdin=commands, stdout=subprocess.PIPE, text=True)
    try:
        with pytest.warns(lastgood.RunWarning, match="tensor_too_large"):
            while not run.stop_requested:
                assert time.monotonic() < deadline
                if fault is None and run.watchpoints():
                    fault = watcher.step + 3
                if watcher.step == fault:
                    state["model"][4].weight.detach().zero_()
                    state["model"][4].bias.detach().fill_(4321)
                train(state)
                time.sleep(0.01)
        output, _ = debugger.communicate(timeout=60)
    finally:
        debugger.kill()
    assert "4321" in output
    assert watcher.step == fault + 1
    assert (run.hits()[0].step, run.hits()[0].name) == (fault, "4")
    assert (run.recorded("4").values == 4321).all()
    assert [astuple(hit)[:7] for hit in run.replay(condition).hits] == list(map(astuple, run.hits()))
