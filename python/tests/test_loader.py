import collections
import contextlib
import itertools
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import lastgood
from lastgood.torch import Loader


def draws():
    return [random.random(), np.random.randn(), torch.rand(1).item()]


class Noisy:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        # The sum is long enough for torch to split it between threads.
        return [index, torch.randn(100_000).sum().item(), *draws()]


class NoisyInBulk(Noisy):
    def __getitems__(self, indices):
        return [[-index, *draws()] for index in indices]


def noisy_collate(samples):
    return [*samples, draws()]


def noisy(dataset=Noisy, **options):
    return Loader(dataset(), 4, collate_fn=noisy_collate, **options)


def plain(length, size, **options):
    return Loader(range(length), size, collate_fn=list, **options)


def take(loader, count):
    return [next(loader) for _ in range(count)]


@pytest.mark.parametrize("length", [1, 2, 7, 64, 65, 5000])
def test_each_epoch_holds_every_sample_once(length):
    loader = plain(length, 3)
    for epoch in range(2):
        assert (loader.epoch, loader.position) == (epoch, 0)
        batches = list(loader)
        assert len(batches) == len(loader)
        assert sorted(itertools.chain(*batches)) == list(range(length))


def test_the_order_is_fixed_and_depends_on_seed_and_epoch():
    assert take(plain(10, 10), 2) == [[0, 9, 5, 6, 7, 4, 8, 1, 3, 2], [8, 5, 9, 3, 1, 4, 6, 2, 7, 0]]
    assert next(plain(10, 10, seed=1)) != next(plain(10, 10))
    assert take(plain(5, 2, shuffle=False, drop_last=True), 3) == [[0, 1], [2, 3], [0, 1]]


def test_the_shuffle_is_even():
    counts = collections.Counter(pair for batch in take(plain(20, 20), 400) for pair in enumerate(batch))
    chi_squared = sum((counts[place, index] - 20) ** 2 / 20 for place in range(20) for index in range(20))
    assert 280 < chi_squared < 480  # 380 is expected, give or take 28.


@pytest.mark.parametrize(("dataset", "drop_last"), [(Noisy, False), (NoisyInBulk, True)])
def test_resumes_at_every_batch_with_any_workers(dataset, drop_last):
    expected = take(noisy(dataset, drop_last=drop_last), 11)
    assert len({value for batch in expected for value in batch[-1]}) == 33
    assert (expected[0][0][0] + expected[0][1][0] < 0) == (dataset is NoisyInBulk)
    first = noisy(dataset, drop_last=drop_last, num_workers=2)
    for done in range(7):
        second = noisy(dataset, drop_last=drop_last, num_workers=done % 3)
        second.load_state_dict(first.state_dict())
        assert take(second, 4) == expected[done : done + 4]
        assert next(first) == expected[done]


def test_an_epoch_loop_resumes_at_every_point():
    def train(loader):
        for epoch in range(loader.epoch, 3):
            for batch in loader:
                yield epoch, batch, loader.state_dict()
            yield epoch, "validated", loader.state_dict()

    expected = list(train(noisy()))
    assert len(expected) == 12
    for done, (*_, saved) in enumerate(expected, 1):
        loader = noisy()
        loader.load_state_dict(saved)
        assert list(train(loader)) == expected[done:]


def test_a_loop_that_never_asks_for_the_end_gets_whole_epochs():
    loader = plain(10, 4)
    assert [batch for _ in range(3) for batch in itertools.islice(loader, 3)] == take(plain(10, 4), 9)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_trainers_generators_are_left_alone(workers):
    def after(action):
        random.seed(1), np.random.seed(1), torch.manual_seed(1), draws()
        action()
        return draws(), torch.get_num_threads()

    assert after(lambda: None) == after(lambda: list(noisy(num_workers=workers)))


def test_a_far_place_in_a_huge_dataset_loads_only_its_batch():
    loaded = []
    loader = Loader(range(10**15), 32, collate_fn=loaded.append)
    loader.load_state_dict({**loader.state_dict(), "epoch": 5, "samples": 660_000 * 32})
    assert loader.last_batch is None
    next(loader)
    assert [loader.last_batch] == [
        lastgood.torch.BatchInfo(epoch=5, position=660_000, indices=tuple(indices)) for indices in loaded
    ]
    assert loader.position == 660_001


def test_a_new_batch_size_applies_and_a_new_seed_does_not():
    first, second = plain(20, 3), plain(20, 5, seed=9)
    seen = next(first)
    with pytest.warns(lastgood.RunWarning, match="saved seed=0"):
        second.load_state_dict(first.state_dict())
    rest = list(second)
    assert [len(batch) for batch in rest] == [5, 5, 5, 2]
    assert [*seen, *itertools.chain(*rest)] == next(plain(20, 20))


def test_another_dataset_is_refused_before_anything_changes(tmp_path):
    with lastgood.open(tmp_path) as run:
        run.commit(1, {"weights": torch.ones(2), "loader": plain(10, 2)})
        state = {"weights": torch.zeros(2), "loader": plain(11, 2)}
        with pytest.raises(lastgood.MismatchError, match=r"10 samples.* 11"):
            run.resume(state)
        assert not state["weights"].any()
        with pytest.warns(lastgood.RunWarning, match="10 samples"):
            run.resume(state, strict=False)
        assert state["weights"].all()


@pytest.mark.parametrize("change", [{"length": 11}, {"samples": 11}, {"epoch": -1}, {"seed": "0"}, {"other": 1}])
def test_a_bad_state_is_refused(change):
    loader = plain(10, 2)
    before = loader.state_dict()
    with pytest.raises(lastgood.MismatchError):
        loader.load_state_dict({**before, "epoch": 3, **change})
    assert loader.state_dict() == before


@pytest.mark.parametrize(("workers", "raised", "seen"), [(0, StopIteration, RuntimeError), (2, OSError, OSError)])
def test_an_exception_does_not_advance(tmp_path, workers, raised, seen):
    def collate(samples):
        if samples == [2, 3] and not (tmp_path / "mended").exists():
            raise raised
        return samples

    loader = Loader(range(6), 2, shuffle=False, collate_fn=collate, num_workers=workers)
    batches = iter(loader)
    next(batches)
    with pytest.raises(seen):
        next(batches)
    assert (loader.position, loader.last_batch.indices) == (1, (0, 1))
    (tmp_path / "mended").touch()
    assert list(batches) == [[2, 3], [4, 5]]


def test_workers_last_across_epochs_and_end_with_the_loader():
    def collate(_):
        return os.getpid(), torch.utils.data.get_worker_info().dataset

    loader = Loader(range(4), 2, num_workers=2, collate_fn=collate)
    pids, datasets = zip(*take(loader, 6), strict=True)
    assert len(set(pids)) == 2 and set(datasets) == {range(4)}
    loader.close()
    pids += (next(loader)[0],)
    del loader
    assert not set(pids) & {child.pid for child in multiprocessing.active_children()}


@pytest.mark.parametrize(
    "bad",
    [
        {"dataset": []},
        {"dataset": 3},
        {"sampler": 3},
        {"batch_sampler": [[0]]},
        {"shuffle_buffer": 8},
        {"batch_size": 0},
        {"batch_size": 1.5},
        {"batch_size": 5, "drop_last": True},
        {"seed": -1},
        {"num_workers": -1},
        {"collate_fn": 3},
        {"prefetch_factor": 0},
        {"timeout": float("nan")},
        {"multiprocessing_context": "threads"},
    ],
)
def test_bad_arguments(bad):
    with pytest.raises(lastgood.UsageError, match=next(iter(bad)).split("_")[0]):
        Loader(**{"dataset": range(4), "batch_size": 2, **bad})


TRAINER = """
import multiprocessing, os, signal, sys, time
import lastgood, lastgood.torch

def collate(samples):
    if samples[0] >= 20:
        time.sleep(600)
    return samples[0]

def signal_the_group(_=None):
    os.killpg(0, signal.SIGTERM)
    os.killpg(0, signal.SIGUSR1)

if __name__ == "__main__":
    run = lastgood.open(sys.argv[1], handle_signals=True)
    loader = lastgood.torch.Loader(
        range(99), 1, shuffle=False, num_workers=2, collate_fn=collate,
        worker_init_fn=signal_the_group, multiprocessing_context=sys.argv[2],
    )
    for index in range(20):
        assert next(loader) == index
        signal_the_group()
    assert run.stop_requested
    run.commit(20, {"loader": loader})
    print(*(child.pid for child in multiprocessing.active_children()), flush=True)
    sys.stdin.read()
"""


def running(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize(("method", "killed"), [("fork", False), ("fork", True), ("spawn", False)])
def test_workers_outlast_the_groups_signals_but_not_the_trainer(tmp_path, method, killed):
    (tmp_path / "train.py").write_text(TRAINER)
    command = [sys.executable, tmp_path / "train.py", tmp_path / "run", method]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as trainer:
        try:
            workers = trainer.stdout.readline().split()
            assert len(workers) == 2, trainer.stderr.read()
            trainer.kill() if killed else trainer.stdin.close()
            assert trainer.wait(60) == (-signal.SIGKILL if killed else 0)
            loader = plain(99, 1, shuffle=False)
            with lastgood.open(tmp_path / "run") as run:
                assert run.resume({"loader": loader}) == 20
            assert next(loader) == [20]
            deadline = time.monotonic() + 60
            while any(map(running, workers)):
                assert time.monotonic() < deadline
                time.sleep(0.02)
            assert "Traceback" not in trainer.stderr.read()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(trainer.pid, signal.SIGKILL)
