"""Input that cannot be stored is refused at once, with one of lastgood's errors."""

import errno
import os
import stat
from collections import UserString

import numpy as np
import pytest
import scipy.sparse
import torch

import lastgood
from lastgood._state.arrays.numpy import NumpyArrays


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with lastgood.open(tmp_path / "run") as run:
        run.commit(1, {"weight": np.ones(2)})
        yield run


def nested(levels, wrap):
    value = 1
    for _ in range(levels - 1):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", [lambda inner: {"a": inner}, lambda inner: [inner]], ids=["dict", "list"])
def test_a_deep_config_is_kept_whole_or_refused(tmp_path, wrap):
    for levels in 257, 300, 5000:
        with pytest.raises(lastgood.UnsupportedValueError, match=r"config.*256 levels"):
            lastgood.open(tmp_path / "run", config=nested(levels, wrap))
    assert not (tmp_path / "run").exists()
    for _ in range(2):
        with lastgood.open(tmp_path / "run", config=nested(256, wrap)) as run:
            assert run.config == nested(256, wrap)


def test_a_config_without_an_end_is_still_taken(tmp_path):
    config = {"name": UserString("ab"), "root": np.clongdouble(1j), "mask": np.broadcast_to(1.0, (2**41,))}
    config["self"] = config
    with lastgood.open(tmp_path, config=config) as run:
        assert run.config == {"name": "ab", "root": "1j", "mask": "<ndarray of float64>", "self": "..."}


def boost(run, **options):
    return lastgood.xgboost.train(run, {}, run.import_dataset("data", np.eye(2), labels=[0, 1]), 1, **options)


FILE_CALLS = {
    "import_file": lambda run, path: run.import_file(f"{path}.npz", step=2),
    "import torch": lambda run, path: run.import_file(f"{path}.pt", step=2),
    "export": lambda run, path: run.export(f"{path}.npz"),
    "export torch": lambda run, path: run.export(f"{path}.pt"),
    "import_dataset": lambda run, path: run.import_dataset("data", f"{path}.csv"),
    "shard_dirs": lambda run, path: run.import_dataset("data", np.eye(2), shard_dirs=[path, path]),
    "cache_dir": lambda run, path: boost(run, cache_dir=path),
    "cache_prefix": lambda run, path: lastgood.xgboost.DataIter(run.import_dataset("d", np.eye(2)), cache_prefix=path),
}
PATH_CALLS = {
    **FILE_CALLS,
    "open": lambda run, path: lastgood.open(path),
    "open readonly": lambda run, path: lastgood.open(path, readonly=True),
    "fork": lambda run, path: run.fork(path),
    "set_topology": lambda run, path: run.set_topology(path),
}


@pytest.mark.parametrize("call", PATH_CALLS)
@pytest.mark.parametrize(("path", "message"), [("a\0b", "NUL"), ("~a\0b", "NUL"), ("a\ud800", "no file's name")])
def test_a_path_that_no_file_can_have_is_refused(run, call, path, message):
    with pytest.raises(lastgood.UsageError, match=message):
        PATH_CALLS[call](run, path)
    assert os.listdir() == ["run"]


@pytest.mark.parametrize("call", FILE_CALLS)
def test_a_url_is_not_taken_for_a_folder(run, call):
    with pytest.raises(lastgood.UsageError, match="is a URL"):
        FILE_CALLS[call](run, "memory://bucket/x")
    assert os.listdir() == ["run"]


@pytest.mark.parametrize("call", ["import_file", "import torch", "export", "export torch"])
def test_a_name_that_is_too_long_is_reported(run, call):
    with pytest.raises(lastgood.UnavailableError, match="too long"):
        FILE_CALLS[call](run, "x" * 300)


def test_a_torch_file_is_exported_where_folders_cannot_be_synced(run, monkeypatch):
    sync, failure = os.fsync, errno.EINVAL

    def files_only(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(failure, os.strerror(failure))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", files_only)
    run.commit(2, {"weight": torch.ones(2)})
    run.export("out.pt")
    assert torch.load("out.pt")["weight"].tolist() == [1, 1]
    failure = errno.EIO
    with pytest.raises(lastgood.UnavailableError, match="cannot write"):
        run.export("out.pt")


TENSOR_CALLS = {
    "commit": lambda run, tensor: run.commit(2, {"x": [tensor]}),
    "commit_async": lambda run, tensor: run.commit_async(2, {"x": tensor}),
    "record": lambda run, tensor: run.record(2, {"x": tensor}),
    "put": lambda run, tensor: run.sessions.base.put("x", tensor),
    "store": lambda run, tensor: run.sessions.base.store(1, "x", tensor),
    "data": lambda run, tensor: run.import_dataset("x", tensor),
    "labels": lambda run, tensor: run.import_dataset("x", np.eye(2), labels=tensor, multilabel=True),
    "groups": lambda run, tensor: run.import_dataset("x", np.eye(2), groups=tensor),
}


@pytest.mark.parametrize("call", TENSOR_CALLS)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_huge_broadcast_is_refused(run, call, library):
    shape = 2**21, 2**21
    tensor = np.broadcast_to(np.float32(1), shape) if library == "numpy" else torch.ones(1).expand(shape)
    with pytest.raises(lastgood.UnsupportedValueError, match=r"16\.0 TiB, and the limit is 1 TiB"):
        TENSOR_CALLS[call](run, tensor)
    assert (run.steps(), run.dataset_names()) == ([1], [])


def test_a_size_that_wraps_around_is_refused(run):
    with pytest.raises(lastgood.UnsupportedValueError, match="limit is 1 TiB"):
        run.commit(2, {"x": torch.ones(1).expand(2**31, 2**31)})


def test_the_limit_spares_smaller_broadcasts_and_real_memory(run):
    run.commit(2, {"x": np.broadcast_to(np.arange(3), (1000, 3))})
    assert run.load()["x"].tolist() == [[0, 1, 2]] * 1000
    assert NumpyArrays().obstacle(np.broadcast_to(np.uint8(1), (2**40,))) is None
    assert NumpyArrays().obstacle(np.broadcast_to(np.uint8(1), (2**40 + 1,))) is not None
    # The file is one hole, and is never read.
    mapped = np.memmap("large", np.uint8, "w+", shape=(2**21, 2**20))
    os.unlink("large")
    assert [NumpyArrays().obstacle(view) for view in (mapped, mapped.T, mapped[::-1])] == [None] * 3


def test_other_wrong_arguments_are_usage_errors(run):
    base, tall = run.sessions.base, scipy.sparse.coo_matrix((2**61, 1))
    for call in [
        lambda: base.get((1, 2, 3)),
        lambda: base.get("\ud800"),
        lambda: base.put(1, np.ones(1), name=5),
        lambda: base.placeholder(1, name=5),
        lambda: base.store(1, 5, np.ones(1)),
        lambda: base.extract(1, None),
        lambda: run.dataset("\ud800"),
        lambda: run.import_dataset("x", "x.csv", label="\ud800"),
        lambda: run.import_dataset("x", np.eye(2), labels=3, multilabel=True),
        lambda: run.import_dataset("x", tall),
        lambda: run.export("x.npz", key="\ud800"),
        lambda: run.export("x.csv", scalars="\ud800"),
        lambda: boost(run, evals=3),
    ]:
        with pytest.raises(lastgood.UsageError):
            call()
