"""Restoring into live objects."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import lastgood


def job(width=4, lr=0.1, schedule=True):
    model = nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 1))
    state = {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), lr), "seen": []}
    if schedule:
        state["nested"] = {"scheduler": torch.optim.lr_scheduler.MultiStepLR(state["optimizer"], [1, 4]), "n": 0}
    return state


def train(state):
    for _ in range(3):
        state["optimizer"].zero_grad()
        loss = state["model"](torch.randn(5, 3) * random.random() * np.random.rand()).square().mean()
        loss.backward()
        state["optimizer"].step()
        if "nested" in state:
            state["nested"]["scheduler"].step()
        state["seen"].append(loss.item())
    return list(state["seen"])


def test_fresh_and_used_objects_resume_exactly_and_in_place(run):
    used, fresh = job(), job()
    train(used)
    run.commit(1, used)
    expected = train(used)
    for state in (fresh, used):
        address, seen = state["model"][0].weight.data_ptr(), state["seen"]
        assert run.resume(state) == 1
        assert train(state) == expected
        assert state["model"][0].weight.data_ptr() == address and state["seen"] is seen
    names = {variable.name for variable in run.sessions.base.variables()}
    assert {"model/0.weight", "optimizer/state/0/exp_avg"} <= names
    assert run.load()["model"]._metadata == used["model"].state_dict()._metadata


def test_a_changed_model_is_refused_untouched_or_restored_in_part(run):
    old, new = job(), job(width=5)
    train(old)
    run.commit(1, old)
    bias = new["model"][3].bias.clone()
    with pytest.raises(lastgood.MismatchError, match=r"'0.weight'\]: float32 \[5, 3\] here, float32 \[4, 3\]"):
        run.resume(new)
    with pytest.raises(lastgood.MismatchError, match="its parameter"):
        run.load(into={"optimizer": new["optimizer"]})
    assert torch.equal(new["model"][3].bias, bias) and not new["seen"]
    with pytest.warns(lastgood.RunWarning, match=r"0\.weight"):
        run.resume(new, strict=False)
    assert torch.equal(new["model"][3].bias, old["model"][3].bias)
    assert len(train(new)) == 6


@pytest.mark.parametrize("schedule", [True, False])
def test_only_a_changed_rate_draws_a_warning(run, schedule):
    state = job(schedule=schedule)
    train(state)
    state["optimizer"].param_groups[0]["lr"] = 0.003
    run.commit(1, state)
    run.resume(job(schedule=schedule))
    with pytest.warns(lastgood.RunWarning, match="0.003, is now in force"):
        run.resume(job(lr=0.5, schedule=schedule))


def test_wrappers_and_lazy_modules_share_keys(run):
    inner = nn.Linear(2, 2)
    run.commit(1, {"m": nn.DataParallel(nn.Sequential(torch.compile(inner, backend="eager")))})
    assert list(run.load()["m"]) == ["0.weight", "0.bias"]
    for layer in (nn.LazyLinear(2), torch.compile(nn.Linear(2, 2), backend="eager")):
        run.resume({"m": nn.Sequential(layer)})
        assert torch.equal(layer.weight.cpu(), inner.weight.cpu())


def test_ties_may_differ_only_where_the_values_agree(run):
    tied, untied = (nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(2))
    tied[1].weight = tied[0].weight
    run.commit(1, {"m": untied})
    run.commit(2, {"m": tied})
    with pytest.raises(lastgood.MismatchError, match="tied"):
        run.load(1, into={"m": tied})
    run.load(2, into={"m": untied})
    assert torch.equal(untied[0].weight, tied[0].weight) and torch.equal(untied[1].weight, tied[0].weight)
    run.commit(3, {"m": untied})
    assert run.resume({"m": tied}) == 3


def test_overlapping_views_are_restored_and_autograd_notices(run):
    flat = torch.arange(6.0)
    state = {"flat": flat, "part": flat[2:4], "wide": flat[1:2].expand(3)}
    run.commit(1, state)
    version = flat.zero_()._version
    run.resume(state)
    assert flat.tolist() == [0, 1, 2, 3, 4, 5] and flat._version > version


def test_extra_state_is_handed_over_and_failures_name_their_key(run):
    class Extra(nn.Module):
        def __init__(self, extra):
            super().__init__()
            self.extra = extra

        def get_extra_state(self):
            return self.extra

        def set_extra_state(self, extra):
            self.extra += extra.tolist()

    run.commit(1, {"m": Extra(torch.ones(2))})
    assert run.load(into={"m": Extra([])})["m"].extra == [1, 1]
    with pytest.raises(lastgood.UsageError, match=r"state\['m'\].*TypeError"):
        run.resume({"m": Extra(None)})


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_resume_makes_no_second_copy(tmp_path):
    script = """import re, sys, torch, lastgood
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
state = {"model": torch.nn.Linear(8192, 6144)}
with lastgood.open(sys.argv[1]) as run:
    run.commit(1, state)
    open("/proc/self/clear_refs", "w").write("5")
    before = peak()
    assert run.resume(state) == 1
    assert peak() - before < 64, f"{peak() - before} MiB more for a model of 192 MiB"
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_optimizer_state_keeps_its_dtype_and_strides(run):
    def make():
        weight = nn.Parameter(torch.ones(2, 3, dtype=torch.bfloat16).T)
        return weight, torch.optim.SGD([weight], 0.1, momentum=0.9)

    weight, optimizer = make()
    optimizer.state[weight] = {"momentum_buffer": torch.ones_like(weight), "master": torch.full((3, 2), 0.1)}
    run.commit(1, {"optimizer": optimizer})
    weight, optimizer = make()
    run.resume({"optimizer": optimizer})
    assert optimizer.state[weight]["momentum_buffer"].stride() == weight.stride()
    assert torch.equal(optimizer.state[weight]["master"], torch.full((3, 2), 0.1))


def test_damage_falls_back_to_an_older_checkpoint(tmp_path):
    weights = [np.random.default_rng(seed).integers(256, size=4 << 20, dtype=np.uint8) for seed in (1, 2)]
    with lastgood.open(tmp_path) as run:
        for step, weight in enumerate(weights, 1):
            run.commit(step, {"weight": weight, "step": step})
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        if (at := path.read_bytes().find(weights[1][-64:].tobytes())) >= 0:
            with path.open("r+b") as file:
                file.seek(at)
                file.write(bytes(64))
    state = {"weight": np.zeros_like(weights[0]), "step": 0}
    with pytest.warns(lastgood.RunWarning), lastgood.open(tmp_path) as run:
        assert run.resume(state) == 1
    assert state["step"] == 1 and np.array_equal(state["weight"], weights[0])
