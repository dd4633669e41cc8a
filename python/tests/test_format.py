"""Every build must resume the run that format 1's release wrote from Python. Run this file to write a new format's."""

import ast
import enum
import inspect
import random
import shutil
from collections import Counter, OrderedDict, UserDict, defaultdict, deque, namedtuple
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import pytest
import torch
from fixtures import new_fixture
from test_state_values import bits

import lastgood
from lastgood._state import encode
from lastgood.torch import Loader

FIXTURES = Path(__file__).parents[2] / "tests" / "fixtures"
CONFIG = {"lr": 0.5, "layers": [1, 2], "huge": 2**70, "name": "tied"}
BIT_GENERATORS = np.random.MT19937, np.random.PCG64, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64
DRAWS = [134, 845, 37, 557, 127, 47, 538, 72]
BATCHES = [[[4, 2, 1], [494, 475, 541]], [[0], [866]], [[3, 0, 6], [936, 845, 516]]]

Point = namedtuple("Point", "x y")
Stage = enum.Enum("Stage", {"WARMUP": 1, "DECAY": 2})


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(3, 2), torch.nn.Linear(2, 3, bias=False)
        self.head.weight = self.embedding.weight
        self.norm = torch.nn.BatchNorm1d(2)


class Noisy(torch.utils.data.Dataset):
    """Each sample comes with a draw, which shows the seed of its batch."""

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return index, int(random.random() * 1000)


def plain_values():
    shared = torch.tensor([1, 2], dtype=torch.int16)
    record = np.dtype([("a", ">i2"), ("b", "f4", (2,))], align=True)
    padded = np.frombuffer(bytes(range(12)), record)
    return {
        "simple": [None, True, -(2**63), -0.0, "é", b"\x00\xff"],
        "beyond the native types": [2**64, -(2**70), "\udc80", 1 - 2j, bytearray(b"a"), range(1, 9, 2)],
        "sequences": [(1, [2]), {3}, frozenset({4}), deque([5], 6), Point(7, 8)],
        "mappings": [{(1, 2): 3}, OrderedDict(b=1, a=2), Counter("aab"), defaultdict(list, a=[1])],
        "paths": [Path("data/train"), PurePosixPath("a/b"), PureWindowsPath("C:/a")],
        "enum": Stage.DECAY,
        "numpy": [np.array([[1.5], [2.5]], "f4"), padded],
        "numpy scalars": [np.float16(0.5), np.str_("ab"), np.longlong(3), record],
        "torch": [shared, shared, torch.tensor(0.5, dtype=torch.bfloat16), torch.ones(1, requires_grad=True)],
        "parameter": torch.nn.Parameter(torch.tensor([2.0])),
        "torch types": [torch.Size([2, 3]), torch.float16, torch.device("cuda:1")],
    }


def later_values():
    """The kinds that format 1's release refused."""
    return {"sparse": torch.tensor([0.0, 1.5]).to_sparse()}


def generators(seed):
    return [
        random.Random(seed),
        torch.Generator().manual_seed(seed),
        np.random.RandomState(seed),
        *(np.random.Generator(kind(seed)) for kind in BIT_GENERATORS),
    ]


def draws(generators):
    python, from_torch, legacy, *modern = generators
    first = [int(python.random() * 1000), int(torch.randint(1000, (), generator=from_torch)), legacy.randint(1000)]
    return first + [generator.bit_generator.random_raw() % 1000 for generator in modern]


def live_objects(seed):
    model = Tied()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.5, betas=(0.5, 0.75))
    return {
        "model": model,
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5),
        "loader": Loader(Noisy(), 3, seed=7),
        "generators": generators(seed),
        "own mapping": UserDict(seed=seed),
    }


def update(state):
    """Every number in this is exact in binary, whatever order a kernel works in."""
    for parameter in state["model"].parameters():
        parameter.grad = torch.full_like(parameter, 2.0)
    state["optimizer"].step()
    state["scheduler"].step()
    return [column.tolist() for column in next(state["loader"])]


def write(target):
    state = {**live_objects(1), "values": plain_values() | later_values()}
    with new_fixture(target, config=CONFIG) as run:
        for step in 1, 2:
            update(state)
            run.log(step, {"loss": 1 / step})
        with torch.no_grad():
            state["model"].head.weight.copy_(torch.arange(6).reshape(3, 2))
        state["model"].norm.num_batches_tracked += 2
        for seed in random.seed, np.random.seed, torch.manual_seed:
            seed(1)
        run.commit(2, state)


@pytest.fixture(params=sorted(FIXTURES.glob("format-*/python")), ids=lambda path: path.parent.name)
def path(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.parent.name)


def assert_values(values, path):
    if path.name != "format-1":
        assert values.pop("sparse").to_dense().tolist() == [0.0, 1.5]
    assert bits(values) == bits(plain_values())


def test_the_first_fixture_is_there():
    assert (FIXTURES / "format-1" / "python" / "journal").is_file()


@pytest.mark.filterwarnings("ignore:.*UserDict was restored as a dict")
def test_a_reader_finds_every_value(path):
    with lastgood.open(path, readonly=True) as run:
        state = run.load()
        assert run.config == CONFIG
        assert [series.tolist() for series in run.scalars("loss")] == [[1, 2], [1.0, 0.5]]
    assert_values(state["values"], path)
    assert state["values"]["torch"][0] is state["values"]["torch"][1]
    assert state["model"]["head.weight"] is state["model"]["embedding.weight"]
    assert state["model"]._metadata["norm"] == {"version": 2}
    assert state["own mapping"] == {"seed": 1}
    assert draws(state["generators"]) == DRAWS


def test_training_resumes_and_goes_on(path):
    state = {**live_objects(2), "values": None}
    model, optimizer = state["model"], state["optimizer"]
    with lastgood.open(path, config=CONFIG) as run:
        assert run.resume(state) == 2
        assert draws([random, torch.default_generator, np.random]) == DRAWS[:3]
        assert draws(state["generators"]) == DRAWS
        assert_values(state["values"], path)
        assert (type(state["own mapping"]), state["own mapping"]) == (UserDict, {"seed": 1})

        assert model.head.weight is model.embedding.weight
        assert (model.head.weight.tolist(), model.norm.num_batches_tracked) == ([[0, 1], [2, 3], [4, 5]], 2)
        moments = {name: value.unique().tolist() for name, value in optimizer.state[model.head.weight].items()}
        assert moments == {"step": [2], "exp_avg": [1.5], "exp_avg_sq": [1.75]}
        assert (optimizer.param_groups[0]["lr"], state["scheduler"].last_epoch) == (0.125, 2)

        assert [update(state) for _ in range(3)] == BATCHES
        assert optimizer.param_groups[0]["lr"] == 0.015625
        run.commit(5, state)
    with lastgood.open(path, readonly=True) as run:
        assert run.steps() == [2, 5]


def test_the_fixture_has_every_tag():
    def tags(node):
        if isinstance(node, tuple):
            return {node[0]} | tags([*map(list, node[1])] if node[0] == "map" else node[1])
        return set().union(*map(tags, node)) if isinstance(node, list) else set()

    pairs = (node.elts for node in ast.walk(ast.parse(inspect.getsource(encode))) if isinstance(node, ast.Tuple))
    firsts = (pair[0].value for pair in pairs if len(pair) == 2 and isinstance(pair[0], ast.Constant))
    spelled = {first for first in firsts if isinstance(first, str)}
    named_by_class = {"tuple", "set", "frozenset", "OrderedDict", "Counter", "lastgood.generators"}
    state = {**live_objects(1), "values": plain_values() | later_values()}
    # with_jax/test_stored.py has the fixture for JAX.
    assert tags(("map", encode.capture(state).values)) == (spelled | named_by_class) - {"jax.Array"}


if __name__ == "__main__":
    import sys

    # Imported under its own name, which is stored with the classes above.
    import test_format

    test_format.write(Path(sys.argv[1]))
