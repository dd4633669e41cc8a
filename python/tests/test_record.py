"""Recording, watchpoints and replay, without a model."""

import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import astuple

import numpy as np
import pytest

import lastgood
from lastgood import _recorder, _summary

MIXED = [1, -2, 0, np.nan, np.inf, 4]


def test_statistics_and_values(run):
    grid = np.arange(12, dtype=">i4").reshape(3, 4).T
    run.record(1, {"x": np.array(MIXED)})
    run.record(2, {"strided": grid, "dense": grid.astype("<i4", order="C")}, values=True)
    assert astuple(run.recorded("x").stats) == (6, 1, 1, 0, 1, 1, 2, -2, 4, 0.75, 1.75)
    assert run.recorded("x").values is None
    assert run.recorded("strided").hash == run.recorded("dense", 2).hash
    assert np.array_equal(run.recorded("strided").values, grid)


def test_hits_warn_stop_and_replay(run):
    large = run.watch("tensor_too_large", nodes="a", max_gt=2, on_hit="stop")
    assert run.watch("tensor_too_large:max_gt=2@a", on_hit="stop") == large
    for step in (1, 2):
        run.record(step, {"a": np.full(3, step), "b": np.full(3, 9)})
        run.commit(step, {})
    assert not run.stop_requested
    with pytest.warns(lastgood.RunWarning, match="tensor_too_large"):
        run.record(3, {"a": np.full(3, 3)})
    run.commit(3, {})
    assert run.stop_requested
    assert run.hits() == [lastgood.Hit(step=3, name="a", slot=0, rank=0, watchpoint=large, value=3.0, error_code=0)]
    assert run.recorded("a").values.tolist() == [3, 3, 3]
    assert [astuple(hit)[:7] for hit in run.replay(run.watchpoints()[large]).hits] == list(map(astuple, run.hits()))
    assert run.last_good() == 2
    with pytest.warns(lastgood.RunWarning, match="gone wrong by step 3"):
        run.export(run.path.with_name("late.pt"))
    assert run.watch("recommended") == list(run.watchpoints())[1:]
    run.unwatch()
    assert run.watchpoints() == {}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.watch("tensor_huge"), "tensor_overflow"),
        (lambda run: run.watch("tensor_too_large", over=1), "max_gt"),
        (lambda run: run.watch("tensor_too_large", max_gt="big"), "must be a number"),
        (lambda run: run.watch("tensor_overflow", on_hit="halt"), "'pause'"),
        (lambda run: run.recorded("y"), "first"),
        (lambda run: run.recorded("first", 8), "731"),
        (lambda run: run.record(1, {"x": [1.0]}), "not an array"),
        (lambda run: run.record(1, {3: np.ones(1)}), "must be a string"),
    ],
)
def test_errors_say_what_is_valid(run, call, message):
    run.record(731, {"first": np.ones(1)})
    with pytest.raises(lastgood.Error, match=message):
        call(run)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_pause(tmp_path, number):
    with lastgood.open(tmp_path, handle_signals=True) as run:
        run.watch("tensor_overflow", on_hit="pause")
        with pytest.warns(lastgood.RunWarning):
            run.record(1, {"x": np.array(MIXED)})
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        timer = threading.Timer(0.2, os.kill, (os.getpid(), number))
        try:
            timer.start()
            run.end_step()
            assert number == signal.SIGTERM
            assert run.stop_requested
        except KeyboardInterrupt:
            assert number == signal.SIGINT
        finally:
            timer.cancel()
            signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize(
    "name",
    [
        "bool",
        "uint8",
        "int8",
        "int16",
        "uint32",
        "int64",
        "float8_e5m2",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
        "complex128",
    ],
)
def test_the_device_path_agrees_with_the_host(run, monkeypatch, name):
    torch = pytest.importorskip("torch")
    dtype = getattr(torch, name)
    x = torch.randint(-9, 9, (30, 7), generator=torch.Generator().manual_seed(0))
    if dtype.is_floating_point or dtype.is_complex:
        x = x / 4
        x[3, :3] = torch.tensor([np.nan, np.inf, -np.inf])
    x = x.to(dtype).T
    run.record(1, {"x": x}, values=True)
    monkeypatch.setattr(_recorder, "_is_remote", lambda tensor: True)
    run.record(2, {"x": x.contiguous(), "swapped": x.T.contiguous()})
    monkeypatch.setattr(_summary, "CHUNK", 64)
    run.record(3, {"x": x}, values=True)
    host, whole, chunked = (run.recorded("x", step) for step in (1, 2, 3))
    assert astuple(chunked.stats) == pytest.approx(astuple(host.stats), rel=1e-6)
    assert host.hash != whole.hash == chunked.hash != run.recorded("swapped").hash
    kept = [torch.as_tensor(record.values).view(torch.uint8) for record in (host, chunked)]
    assert torch.equal(*kept)


def test_a_hit_on_a_scalar_stops_the_loop(run):
    run.watch("tensor_too_large", nodes=["loss"], max_gt=100, on_hit="stop")
    run.log(2, {"loss": 1.0})
    assert not run.stop_requested
    with pytest.warns(lastgood.RunWarning, match="hit by loss at step 3"):
        run.log(3, {"loss": 1000.0})
    assert run.stop_requested


def test_a_hit_on_a_scalar_pauses_for_a_debugger(run):
    run.watch("tensor_too_large", nodes=["loss"], max_gt=100, on_hit="pause")
    answers = []

    def debug():
        with lastgood.open(run.path, readonly=True) as reader:
            while not reader.hits():
                time.sleep(0.01)
        command = [sys.executable, "-m", "lastgood", "debug", run.path]
        answers.append(subprocess.run(command, input="hits\nterminate\n", capture_output=True, text=True).stdout)

    debugger = threading.Thread(target=debug)
    debugger.start()
    with pytest.warns(lastgood.RunWarning, match="hit by loss"):
        run.log(3, {"loss": 1000.0})
    assert run.stop_requested
    debugger.join()
    assert "loss" in answers[0]


@pytest.mark.filterwarnings("ignore::lastgood.RunWarning")
def test_dismissed_hits_no_longer_hold_the_last_good_checkpoint_back(tmp_path):
    with lastgood.open(tmp_path / "run") as run:
        low, _ = (run.watch("tensor_too_large", nodes="loss", max_gt=limit) for limit in (2.5, 4.5))
        for step in run.loop({}, 6, commit_every=1):
            run.log(step, {"loss": step})
        run.unwatch(low)
        assert run.last_good() == 2
        run.dismiss(run.hits()[0])
        assert (run.last_good(), [hit.step for hit in run.hits()]) == (4, [5, 6])
        run.dismiss()
        for step in run.loop({}, 8, commit_every=1):
            run.log(step, {"loss": 9 * (step == 8)})
        with pytest.raises(lastgood.NotFoundError, match="watchpoint 9"):
            run.dismiss(9)
        fork = run.fork(tmp_path / "fork", 7)
    for path, bad in (tmp_path / "run", 8), (fork, None):
        with lastgood.open(path, readonly=True) as run:
            assert (run.last_good(), run.replay().first_bad_step) == (7, bad)
