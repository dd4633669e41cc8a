"""Checkpoints whose names or shapes differ from the state's: wrappers' prefixes, and what the user is told."""

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel

import lastgood


def net(outputs=2):
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, outputs))


def compiled(model):
    return torch.compile(model, backend="eager")


class Holder(nn.Module):
    """A wrapper that is not known by its type."""

    def __init__(self, module):
        super().__init__()
        self.module = module


WRAPPERS = {
    "plain": lambda model: model,
    "compiled": compiled,
    "parallel": nn.DataParallel,
    "compiled parallel": lambda model: compiled(nn.DataParallel(model)),
    "parallel compiled": lambda model: nn.DataParallel(compiled(model)),
    "layers": lambda model: nn.Sequential(compiled(model[0]), model[1], nn.DataParallel(model[2])),
    "unknown": Holder,
}


def weights(model):
    return [tensor.tolist() for tensor in model.state_dict().values()]


@pytest.mark.parametrize("saved_as", WRAPPERS)
def test_an_imported_model_fits_under_any_wrappers(run, tmp_path, saved_as):
    saved = net()
    torch.save({"model": WRAPPERS[saved_as](saved).state_dict()}, tmp_path / "last.pt")
    run.import_file(tmp_path / "last.pt", step=5)
    for wrap in WRAPPERS.values():
        for as_state in lambda model: model, lambda model: model.state_dict():
            model = net()
            assert run.resume({"model": as_state(wrap(model))}) == 5
            assert weights(model) == weights(saved)


def test_a_state_dict_inside_another_object_fits_too(run):
    class Job:
        def __init__(self, model):
            self.model = model

        def state_dict(self):
            return {"net": self.model.state_dict()}

        def load_state_dict(self, state):
            assert state["net"]._metadata == self.model.state_dict()._metadata
            self.model.load_state_dict(state["net"])

    saved, model = net(), net()
    run.commit(1, {"job": Job(compiled(saved))})
    run.resume({"job": Job(model)})
    assert weights(model) == weights(saved)


def test_a_real_module_prefix_is_kept_apart(run):
    def twins():
        model = Holder(nn.Linear(2, 2))
        model.weight = nn.Parameter(torch.rand(2, 2))
        return model

    saved = {"averaged": AveragedModel(net()), "twins": twins()}
    run.commit(1, {key: nn.DataParallel(compiled(model)).state_dict() for key, model in saved.items()})
    state = {"averaged": AveragedModel(net()), "twins": twins()}
    run.resume(state)
    assert list(map(weights, state.values())) == list(map(weights, saved.values()))
    with pytest.raises(lastgood.MismatchError, match="n_averaged"):
        run.load(into={"averaged": net()})
    with pytest.raises(lastgood.MismatchError, match="only in the checkpoint"):
        run.load(into={"twins": nn.Linear(2, 2)})


def test_a_prefix_does_not_hide_ties_or_shapes(run):
    def tied():
        model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
        model[1].weight = model[0].weight
        return model

    saved, model = net(), net(outputs=5)
    run.commit(1, {"tied": {"_orig_mod.0.weight": torch.ones(2, 2)}, "model": compiled(saved).state_dict()})
    assert run.load(into={"tied": tied()})["tied"][1].weight.tolist() == [[1, 1], [1, 1]]
    with pytest.raises(lastgood.MismatchError, match=r"(?s)'2.weight'\]: float32 \[5, 4\] here.*strict=False"):
        run.load(into={"model": model})
    with pytest.warns(lastgood.RunWarning, match="^step 1 was restored in part"):
        run.load(into={"model": model}, strict=False)
    assert weights(model[0]) == weights(saved[0])


def trained(model, lr=0.1):
    optimizer = torch.optim.Adam(model.parameters(), lr)
    sum(parameter.sum() for parameter in model.parameters()).backward()
    optimizer.step()
    return {"model": model, "optimizer": optimizer, "best": torch.ones(1), "epoch": 1}


def test_a_model_that_fits_nowhere_is_named_first_and_draws_no_advice(run):
    run.commit(1, trained(net()))
    state = trained(nn.ModuleDict({"body": net()}), lr=0.5)
    with pytest.raises(lastgood.MismatchError, match=r"fits none of the tensors of state\['model'\]\.$") as caught:
        run.resume(state)
    assert "strict" not in str(caught.value)
    with pytest.warns(lastgood.RunWarning) as warned:
        run.resume(state, strict=False)
    assert str(warned[0].message).startswith("none of the tensors of state['model'] were restored")
    assert "learning rate" in str(warned[1].message)


@pytest.mark.parametrize(
    ("make", "unfit", "advised"),
    [
        (lambda: {"net": net()}, "state['net']", False),
        (lambda: {"model": {"a": torch.ones(1)}}, "state['model']", False),
        (lambda: {"model": net(), "heads": [nn.Linear(2, 2), nn.Linear(7, 7)]}, "state['heads'][1]", True),
        (lambda: {"model": net(), "teacher": net()}, "state['teacher']", True),
        (lambda: {"model": net(), "optimizer": torch.optim.Adam(net()[0].parameters())}, "state['optimizer']", True),
        (lambda: {"model": net(), "new": torch.optim.Adam(net().parameters())}, None, True),
        (lambda: {"best": torch.ones(2), "epoch": 0}, None, False),
        (lambda: {"epoch": 0}, None, True),
        (lambda: {"other": 0}, None, False),
    ],
)
def test_strict_false_is_advised_only_where_it_restores_something(run, make, unfit, advised):
    run.commit(1, {**trained(net()), "heads": [nn.Linear(2, 2), nn.Linear(2, 2)]})
    with pytest.raises(lastgood.MismatchError) as caught:
        run.resume(make())
    assert ("strict=False" in str(caught.value)) == advised
    with pytest.warns(lastgood.RunWarning) as warned:
        run.resume(make(), strict=False)
    first = f"none of the tensors of {unfit} were restored" if unfit else "step 1 was restored in part"
    assert str(warned[0].message).startswith(first)
