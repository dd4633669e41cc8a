"""The code for tensors on a GPU, run on CPU tensors. `on_gpu/` has the checks for a real one."""

import ctypes
import functools
import random
from dataclasses import astuple

import pytest
import torch
from torch import nn

import lastgood
from lastgood import _recorder, _summary
from lastgood._state import transfers
from lastgood._state.arrays.torch import TorchTensors


@pytest.fixture
def copies(monkeypatch):
    """Gives no tensor an address, and makes each copy only when it is awaited. Lists the bytes of those begun."""
    begun, copy = [], TorchTensors.copy

    def late_copy(self, pairs, device):
        begun.append(sum(to.nbytes for to, _ in pairs))
        return functools.cache(lambda: copy(self, pairs, None))

    monkeypatch.setattr(TorchTensors, "region", lambda self, array: None)
    monkeypatch.setattr(TorchTensors, "copy", late_copy)
    monkeypatch.setattr(transfers, "PIECE", 3 << 19)
    monkeypatch.setattr(transfers, "BATCH", 5 << 19)
    return begun


def varied(seed):
    torch.manual_seed(seed)
    return {
        "large": torch.randn(3000, 1001),
        "odd": torch.randint(9, (7,), dtype=torch.uint8),
        "conjugate": torch.randn(500, 301, dtype=torch.complex128).conj(),
        "turned": torch.randn(701, 5, 433).permute(2, 0, 1),
        "scalar": torch.randn((), dtype=torch.float64),
        "expanded": torch.randn(900, 1).expand(900, 800),
        **{number: torch.randn(number, 999).bfloat16() for number in range(40)},
    }


@pytest.mark.parametrize("commit", ["commit", "commit_async"])
def test_a_state_goes_out_and_comes_back_through_buffers(run, copies, commit):
    getattr(run, commit)(1, state := varied(0))
    state["large"].zero_()
    run.resume(dict(live := varied(1)))
    assert all(torch.equal(live[name], tensor) for name, tensor in varied(0).items())
    assert max(copies) <= transfers.BATCH


def read(fetch, offset, size):
    out = ctypes.create_string_buffer(size)
    fetch(offset, (ctypes.addressof(out), size))
    return out.raw


def test_reads_in_order_find_their_pieces_begun_and_copy_each_once(copies):
    outgoing, piece = transfers.Outgoing(), transfers.PIECE
    fetches = [outgoing.add(TorchTensors(), torch.zeros(size)) for size in (piece, 1, 2)]
    read(fetches[0], 0, 1)
    assert copies == [piece] * 3
    for offset in range(1, 4 * piece, 1 << 20):
        read(fetches[0], offset, min(1 << 20, 4 * piece - offset))
    assert copies == [piece] * 4 + [4, 8]
    assert read(fetches[1], 0, 4) + read(fetches[2], 0, 8) == bytes(12) and len(copies) == 6


def test_a_rank_copies_only_the_tensors_that_it_reads(copies):
    outgoing = transfers.Outgoing()
    fetches = [outgoing.add(TorchTensors(), torch.zeros(count)) for count in range(1, 9)]
    for count in (2, 5, 8):
        read(fetches[count - 1], 0, 4 * count)
    assert copies == [8, 20, 32]


def test_reads_in_any_order_get_the_right_bytes(copies, monkeypatch):
    monkeypatch.setattr(transfers, "PIECE", 100)
    outgoing, rng = transfers.Outgoing(), random.Random(0)
    tensors = [torch.arange(60.0 * size).view(size, 6, 10).transpose(0, 2) for size in range(1, 9)]
    sources = [(outgoing.add(TorchTensors(), tensor), tensor.numpy().tobytes()) for tensor in tensors]
    for fetch, expected in rng.choices(sources, k=500):
        start, stop = sorted(rng.choices(range(len(expected) + 1), k=2))
        assert read(fetch, start, stop - start) == expected[start:stop]


@pytest.fixture
def transferred(monkeypatch):
    """Has tensors summarised as on a GPU. Lists the number of tensors in each transfer."""
    counts, fetch = [], _summary.fetch
    monkeypatch.setattr(_recorder, "_is_remote", lambda tensor: True)
    monkeypatch.setattr(_summary, "fetch", lambda tables: counts.append(len(tables)) or fetch(tables))
    return counts


def watched(run):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(inplace=True), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    lastgood.torch.watch(run, model, optimizer)
    return model, optimizer


@pytest.mark.filterwarnings("ignore::lastgood.RunWarning")
@pytest.mark.parametrize(("most_bytes", "expected"), [(1 << 20, [4, 11, 11]), (1, [1] * 26)])
def test_a_watched_step_takes_one_transfer_and_keeps_overwritten_values(tmp_path, request, most_bytes, expected):
    def train(name):
        with lastgood.open(tmp_path / name) as run:
            run.watch("tensor_too_large", max_gt=0)
            model, optimizer = watched(run)
            for _ in range(2):
                model(torch.randn(5, 4)).sum().backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.01)
                optimizer.step()
            records = [run.recorded(name, 1) for name in ("0", "gradients/2.bias")]
            return [astuple(hit)[:3] for hit in run.hits()], [record.values.tolist() for record in records]

    on_host, counts = train("host"), request.getfixturevalue("transferred")
    request.getfixturevalue("monkeypatch").setattr(_recorder, "MOST_WAITING_BYTES", most_bytes)
    assert train("device") == on_host and counts == expected


def test_tensors_that_wait_are_judged_before_a_question_and_kept_by_a_failure(tmp_path, transferred):
    with pytest.raises(ZeroDivisionError), lastgood.open(tmp_path) as run:
        run.watch("tensor_overflow", on_hit="stop")
        model, _ = watched(run)
        model(torch.full((5, 4), torch.nan))
        with pytest.warns(lastgood.RunWarning, match="tensor_overflow"):
            assert run.stop_requested
        model(torch.ones(6, 4))
        raise ZeroDivisionError
    with lastgood.open(tmp_path, readonly=True) as run:
        assert run.recorded("2", 1).shape == (6, 1)
