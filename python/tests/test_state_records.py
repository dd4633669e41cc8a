"""Dataclasses, namespaces, configs, tensors that are made of others, and modules that adapt as they load."""

import argparse
import dataclasses
import types

import pytest
import torch
from omegaconf import OmegaConf
from test_ranks import assert_equal

import lastgood


@dataclasses.dataclass
class Progress:
    seen: int
    average: torch.Tensor


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    rate: float


def records(number):
    config = OmegaConf.create({"model": {"width": number}, "twice": "${model.width}", "steps": [number]})
    OmegaConf.set_readonly(config, True)
    return {
        "progress": Progress(number, torch.full((2,), float(number))),
        "frozen": [Frozen(number)],
        "args": argparse.Namespace(rate=number, inner=types.SimpleNamespace(depth=number)),
        "config": config,
    }


def test_records_come_back_in_place_and_as_their_class(run):
    run.commit(1, records(1))
    state = records(2)
    before, average = {**state, "frozen": state["frozen"][0]}, state["progress"].average
    state["args"].added = True
    run.resume(state)
    assert all(state[key] is before[key] for key in ("progress", "args", "config"))
    assert state["progress"].seen == 1 and state["progress"].average is average and average.tolist() == [1, 1]
    assert (state["frozen"], before["frozen"]) == ([Frozen(1)], Frozen(2))
    assert state["args"] == argparse.Namespace(rate=1, inner=types.SimpleNamespace(depth=1), added=True)
    assert state["config"] == records(1)["config"] and state["config"].twice == 1
    loaded = run.load()
    assert (loaded["args"], loaded["frozen"]) == (records(1)["args"], [{"rate": 1}])


def sparse_embedding():
    model = torch.nn.Embedding(50, 64, sparse=True)
    return model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def eight_bit():
    from torchao.optim import AdamW8bit

    model = torch.nn.Embedding(128, 64)
    return model, AdamW8bit(model.parameters())


@pytest.mark.parametrize("make", [sparse_embedding, eight_bit])
@pytest.mark.parametrize("fresh", [True, False])
def test_sparse_and_quantized_optimizer_state_resumes_exactly(run, make, fresh):
    def train(model, optimizer):
        with torch.compiler.set_stance("force_eager"):
            for _ in range(3):
                optimizer.zero_grad()
                model(torch.randint(50, (9,))).square().sum().backward()
                optimizer.step()
        return model.weight.detach().clone()

    train(*(first := make()))
    run.commit(1, dict(enumerate(first)))
    expected, second = train(*first), make() if fresh else first
    run.resume(dict(enumerate(second)))
    assert_equal(train(*second), expected)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_a_sparse_tensor_is_restored_in_place_whatever_its_entries(run, layout):
    run.commit(1, {"matrix": torch.eye(3).to_sparse(layout=layout)})
    run.resume({"matrix": (live := torch.ones(3, 3).to_sparse(layout=layout))})
    for matrix in (live, run.load(key="matrix")):
        assert matrix.layout == layout and torch.equal(matrix.to_dense(), torch.eye(3))
    with pytest.raises(lastgood.MismatchError, match=r"shape \[4, 4\] here"):
        run.resume({"matrix": torch.eye(4).to_sparse(layout=layout)})


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_modules_that_resize_or_rename_as_they_load_are_restored(run):
    from torch.ao import quantization

    def model(norm, width=3):
        fake = quantization.default_per_channel_weight_fake_quant()
        return torch.nn.ModuleDict({"fake": fake, "linear": norm(torch.nn.Linear(2, width))})

    saved, newer = model(torch.nn.utils.weight_norm), torch.nn.utils.parametrizations.weight_norm
    saved["fake"](torch.randn(5, 2))
    run.commit(1, {"model": saved})
    for live in (model(torch.nn.utils.weight_norm), model(newer)):
        run.resume({"model": live})
        assert_equal(live["fake"].state_dict(), saved["fake"].state_dict())
        assert_equal(live["linear"](torch.ones(2)), saved["linear"](torch.ones(2)))
    with pytest.raises(lastgood.MismatchError, match="nothing was restored"):
        run.resume({"model": (other := model(newer, width=4))})
    assert other["fake"].scale.numel() == 1
