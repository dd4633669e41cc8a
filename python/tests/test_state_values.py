"""What goes into a checkpoint comes out with the same types, order and bits."""

import argparse
import itertools
import random
import struct
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import lastgood

Point = namedtuple("Point", "x y")
steps = itertools.count(1)


def round_trip(run, value):
    run.commit(next(steps), {"value": value})
    state = run.load()
    assert list(state) == ["value"]
    return state["value"]


def bits(value):
    if isinstance(value, torch.Tensor):
        flat = value.detach().resolve_conj().resolve_neg().contiguous().reshape(-1)
        inner = value.dtype, value.shape, value.requires_grad, flat.view(torch.uint8).tolist() if len(flat) else []
    elif isinstance(value, np.ndarray | np.generic):
        inner = value.dtype, value.shape, value.tobytes()
    elif isinstance(value, dict):
        inner = [(bits(key), bits(item)) for key, item in value.items()], getattr(value, "default_factory", None)
    elif isinstance(value, list | tuple | deque):
        inner = [bits(item) for item in value], getattr(value, "maxlen", None)
    elif isinstance(value, float | complex):
        inner = struct.pack("dd", value.real, value.imag)
    else:
        inner = value
    return type(value), inner


keys = st.none() | st.booleans() | st.integers() | st.text(st.characters()) | st.binary() | st.tuples(st.integers())
numeric = arrays.arrays(st.sampled_from(["f4", "i8", "?", "c8"]), arrays.array_shapes(min_dims=0, min_side=0))
leaves = st.one_of(
    keys,
    st.floats(),
    st.complex_numbers(),
    st.sets(keys),
    st.frozensets(keys),
    arrays.arrays(arrays.scalar_dtypes() | arrays.array_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)),
    arrays.scalar_dtypes().flatmap(arrays.from_dtype),
    numeric.map(np.transpose),
    numeric.map(lambda array: torch.from_numpy(array.copy().T)),
)
states = st.recursive(
    leaves,
    lambda inner: st.one_of(
        *(st.lists(inner, max_size=4).map(kind) for kind in (list, tuple, deque)),
        *(st.dictionaries(keys, inner, max_size=4).map(kind) for kind in (dict, OrderedDict)),
        st.builds(Point, inner, inner),
    ),
    max_leaves=12,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck))
@given(states)
def test_random_states_round_trip(run, value):
    assert bits(round_trip(run, value)) == bits(value)


def test_rare_values_round_trip(run):
    z = torch.randn(3, 2, dtype=torch.complex64)
    value = [
        *(-(7**9000), "\ud800", bytearray(b"a"), range(1, 2**70, 3), Path("a/b"), deque([1], 3), Counter({3: -1})),
        *(
            defaultdict(list, a=[1]),
            torch.Size([2]),
            torch.bfloat16,
            torch.device("cuda:1"),
            np.str_(""),
            np.dtype("f2"),
        ),
        *(np.array(["ab", "c"])[::-1], np.longlong(3), z.conj(), z.conj().imag, torch.ones(1).expand(3, 4)),
        *(torch.nn.Parameter(torch.ones(2)), torch.ones(2, requires_grad=True), torch.empty(0, 3)),
        {"a/b": torch.ones(1), "a": {"b": torch.zeros(1)}},
    ]
    for loaded, item in zip(round_trip(run, value), value, strict=True):
        assert bits(loaded) == bits(item)


@pytest.mark.filterwarnings("ignore:.*support is experimental")
def test_every_torch_dtype_round_trips(run):
    dtypes = {d for d in vars(torch).values() if isinstance(d, torch.dtype) and not str(d).startswith("torch.q")}
    raw = torch.randint(256, (4, 32), dtype=torch.uint8)
    loaded = round_trip(run, {dtype: [raw.view(dtype), raw.view(dtype)[::2]] for dtype in dtypes})
    for dtype, (whole, strided) in loaded.items():
        assert whole.dtype == strided.dtype == dtype
        assert torch.equal(whole.view(torch.uint8), raw) and torch.equal(strided.view(torch.uint8), raw[::2])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_large_strided_tensors_go_piece_by_piece(run, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    tensor = torch.randn(701, 25, 1103, device=device).permute(2, 0, 1)
    text = np.random.default_rng(0).integers(1, 255, (2_500_001, 14), np.uint8).view("S7")[:, 1]
    run.commit(1, {"t": tensor, "s": text})
    live = {"t": torch.zeros_like(tensor), "s": np.zeros((len(text), 2), "S7")[:, 0]}
    run.resume(dict(live))
    assert torch.equal(live["t"], tensor) and np.array_equal(live["s"], text)
    assert torch.equal(run.load()["t"], tensor.cpu())


def test_ties_are_stored_once_and_kept(run):
    weight = torch.ones(3)
    a, b = round_trip(run, [weight, weight.detach()])
    assert a is b
    assert [variable.name for variable in run.sessions.base.variables()] == ["value/0"]


def test_generators_continue(run):
    live = [random.Random(1), np.random.default_rng(1), np.random.RandomState(1), torch.Generator().manual_seed(1)]

    def draw(all):
        return [generator.random() for generator in all[:3]], torch.rand(1, generator=all[3]).item()

    loaded, first = round_trip(run, live), draw(live)
    run.resume({"value": list(live)})
    assert draw(loaded) == draw(live) == first


def test_unsupported_values_are_refused_by_path(run):
    cycle, deep = [], []
    cycle.append(cycle)
    for _ in range(1000):
        deep = [deep]
    tensors = torch.ones(1, device="meta"), torch.ones(1).to_mkldnn(), torch.nn.UninitializedParameter()
    for value in (object(), cycle, deep, np.array([None]), defaultdict(lambda: 1), *tensors):
        with pytest.raises(lastgood.UnsupportedValueError, match=r"state\['a'\]\[1\]"):
            run.commit(1, {"a": [0, value]})
    assert run.steps() == []


def test_configs_are_lenient_and_stable(tmp_path):
    config = argparse.Namespace(lr=np.float32(0.5), out=Path("a"), thing=object(), betas=(1, 2), t=torch.ones(1))
    with lastgood.open(tmp_path, config=config) as run:
        run.commit(1, {})
        assert run.config == {"lr": 0.5, "out": "a", "thing": "<object object>", "betas": [1, 2], "t": [1.0]}


def test_variables_take_any_layout(run):
    with run.sessions.start() as session:
        session.put("a", np.arange(6, dtype=">i4").reshape(2, 3).T)
        session.put("b", torch.ones(2, 2, dtype=torch.bfloat16).T)
        assert session.get("a").tolist() == [[0, 3], [1, 4], [2, 5]]
        assert session.get("b").dtype == torch.bfloat16


def test_numpy_states_do_not_import_torch(tmp_path):
    script = """import sys, numpy, lastgood
with lastgood.open(sys.argv[1]) as run:
    state = {"a": numpy.ones(3)}
    run.commit(1, state), run.resume(state), run.load()
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
