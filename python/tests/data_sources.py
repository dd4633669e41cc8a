"""Samplers and streams as users write them, and a job that goes through one of them and can be killed."""

import itertools
import os
import random
import signal
import warnings

import numpy as np
import torch
import torch.distributed as dist
from torch.utils import data

import lastgood
from lastgood.torch import Loader

SAMPLES = 61


def rank_and_size():
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def collate(samples):
    return [*samples, float(np.random.rand())]


class Augmented:
    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        return [index, random.random()]


class InPlace:
    """Each epoch's order depends on all before it, and on the global generator."""

    def __init__(self):
        self.indices = list(range(SAMPLES))

    def __iter__(self):
        random.shuffle(self.indices)
        return iter(self.indices)


class Buckets:
    """Gives batches of different sizes, from its own generator and a count of epochs."""

    def __init__(self):
        self.generator, self.turn = np.random.default_rng(3), 0

    def __iter__(self):
        self.turn += 1
        order = np.roll(self.generator.permutation(SAMPLES), self.turn)
        yield from np.split(order, range(1, SAMPLES, 2))

    def state_dict(self):
        return {"turn": self.turn}

    def load_state_dict(self, state):
        self.turn = state["turn"]


def generate(count=SAMPLES):
    for index in range(count):
        yield [index, torch.rand(1).item()]


def endless():
    return ([index, random.random()] for index in itertools.count())


class Saved(data.IterableDataset):
    """It saves its place. With `by_rank`, the last rank gets far fewer samples than the others."""

    def __init__(self, count=SAMPLES, by_worker=False, by_rank=False):
        self.indices, self.by_worker, self.next = range(count), by_worker, 0
        rank, size = rank_and_size()
        if by_rank and size > 1:
            self.indices = self.indices[-9:] if rank == size - 1 else self.indices[:-9][rank :: size - 1]

    def __iter__(self):
        info = data.get_worker_info()
        own = self.indices[info.id :: info.num_workers] if info and self.by_worker else self.indices
        while self.next < len(own):
            self.next += 1
            yield [own[self.next - 1], random.random()]
        self.next = 0

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


def hugging_face(shuffles=False, by_rank=False):
    import datasets
    from datasets.distributed import split_dataset_by_node

    stream = datasets.Dataset.from_dict({"index": range(SAMPLES)}).to_iterable_dataset(num_shards=4)
    stream = stream.shuffle(seed=1, buffer_size=20) if shuffles else stream
    return split_dataset_by_node(stream, *rank_and_size()) if by_rank else stream


def web_dataset(folder):
    import webdataset

    shards = [str(folder / f"{rank_and_size()[0]}" / f"{number}.tar") for number in range(4)]
    os.makedirs(os.path.dirname(shards[0]), exist_ok=True)
    for number, shard in enumerate(shards):
        with webdataset.TarWriter(shard) as writer:
            for index in range(number, SAMPLES, 4):
                writer.write({"__key__": str(index), "cls": index})
    return (
        webdataset.WebDataset(shards, shardshuffle=False, nodesplitter=webdataset.split_by_node)
        .decode()
        .to_tuple("cls")
    )


def sampled(**arguments):
    return {"dataset": Augmented(), "batch_size": 1 if "batch_sampler" in arguments else 3, **arguments}


# Each gives a Loader's arguments.
SOURCES = {
    "weighted": lambda _: sampled(sampler=data.WeightedRandomSampler([1.0] * SAMPLES, SAMPLES, replacement=False)),
    "subset": lambda _: sampled(sampler=data.SubsetRandomSampler(range(SAMPLES), torch.Generator().manual_seed(1))),
    "distributed": lambda _: sampled(sampler=data.DistributedSampler(range(SAMPLES), *rank_and_size()[::-1])),
    "in place": lambda _: sampled(sampler=InPlace()),
    "buckets": lambda _: sampled(batch_sampler=Buckets()),
    "generator": lambda _: {"dataset": generate, "shuffle_buffer": 12},
    "endless": lambda _: {"dataset": endless},
    "saved": lambda _: {"dataset": Saved(), "shuffle_buffer": 12},
    "divided": lambda _: {"dataset": Saved(by_worker=True, by_rank=True), "shuffle_buffer": 5},
    "datasets": lambda _: {"dataset": hugging_face(by_rank=True), "shuffle_buffer": 12},
    "shuffled datasets": lambda _: {"dataset": hugging_face(shuffles=True)},
    "webdataset": lambda folder: {"dataset": web_dataset(folder), "shuffle_buffer": 12},
}


def make(name, folder, **options):
    return Loader(**{"batch_size": 3, **SOURCES[name](folder), "collate_fn": collate, **options})


def index_of(sample):
    return sample["index"] if isinstance(sample, dict) else sample[0]


def job(name, folder, run, workers, until, kill_at=None):
    """Return every step's epoch and batch. It commits each step, and dies with one more batch taken."""
    loader = make(name, folder, num_workers=workers, multiprocessing_context="fork" if workers else None)
    state = {"loader": loader, "seen": []}
    with lastgood.open(folder / run) as run:
        step = run.resume(state)
        while step < until:
            for batch in loader:
                if step == kill_at:
                    os.kill(os.getpid(), signal.SIGKILL)
                state["seen"].append([loader.epoch, batch])
                run.commit(step := step + 1, state)
                if step == until:
                    break
    loader.close()
    return state["seen"]


def rest_of_epoch(name, folder):
    with warnings.catch_warnings(record=True) as caught, lastgood.open(folder / name) as run:
        warnings.simplefilter("always")
        run.resume({"loader": (loader := make(name, folder)), "seen": []})
        rest = [index_of(sample) for batch in loader for sample in batch[:-1]]
    return [str(it.message) for it in caught], rest
