"""The time for an epoch beside torch's `DataLoader`, and for the first batch after a resume."""

import random
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from measure import interleave, report, seconds
from torch.utils import data

from lastgood.torch import Loader

WORDS = [f"word{number}" for number in range(5000)]
VOCABULARY = {word: number for number, word in enumerate(WORDS)}


class Images(data.Dataset[Any]):
    """Random crops and flips of stored images."""

    def __init__(self) -> None:
        self.pixels = torch.randint(256, (64, 3, 160, 160), dtype=torch.uint8)

    def __len__(self) -> int:
        return 12_000

    def __getitem__(self, index: int) -> Any:
        top, left = random.randrange(32), random.randrange(32)
        return self.pixels[index % 64, :, top : top + 128, left : left + 128].flip(2).float().div(255), index % 10


class Text(data.IterableDataset[Any]):
    """Documents of 512 words, which are split and looked up. It divides itself among workers, and saves its place."""

    def __init__(self, count: int) -> None:
        self.count, self.next = count, 0
        self.documents = [" ".join(random.Random(seed).choices(WORDS, k=512)) for seed in range(101)]

    def __iter__(self) -> Iterator[Any]:
        worker = data.get_worker_info()
        own = range(self.count)[worker.id :: worker.num_workers] if worker else range(self.count)
        for index in own[self.next :]:
            self.next += 1
            yield self.sample(index)
        self.next = 0

    def sample(self, index: int) -> Any:
        return {"input_ids": torch.tensor([VOCABULARY[word] for word in self.documents[index % 101].split()])}

    def state_dict(self) -> dict[str, int]:
        return {"next": self.next}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.next = state["next"]


class Numbers(Text):
    def sample(self, index: int) -> Any:
        return index


def run(_: Path, rounds: int) -> None:
    # A worker has one thread, and so has a Loader without workers.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    images, text = Images(), Text(12_000)
    weighted = {"sampler": data.WeightedRandomSampler([1.0] * len(images), len(images))}
    cases: list[tuple[str, Any, dict[str, Any], dict[str, Any]]] = [
        ("shuffled images", images, {"shuffle": True}, {}),
        ("images by a weighted sampler", images, weighted, {}),
        ("streamed text", text, {}, {}),
        ("streamed text with a shuffle buffer that the peer lacks", text, {}, {"shuffle_buffer": 1000}),
    ]
    for name, dataset, both, own in cases:
        for workers in (0, 2):
            ours = Loader(dataset, 32, num_workers=workers, **both, **own)
            peer = data.DataLoader(dataset, 32, num_workers=workers, persistent_workers=workers > 0, **both)
            times = interleave({"ours": epoch(ours), "DataLoader": epoch(peer)}, 2 * rounds - 1)
            report(f"an epoch of {name}, {workers} workers", times.pop("ours"), times, 1.1)
    times = interleave({"far": first_batch(1_000_000), "at batch 1,000": first_batch(1000)}, 3 * rounds)
    report("the first batch of a stream that is resumed at batch 1,000,000", times.pop("far"), times, 2)
    torch.set_num_threads(threads)


def epoch(loader: Any) -> Callable[[], float]:
    return lambda: seconds(lambda: sum(1 for _ in loader))


def first_batch(place: int) -> Callable[[], float]:
    source = Numbers(10**9)

    def make(batch_size: int = 4) -> Loader:
        return Loader(source, batch_size, shuffle_buffer=10_000, collate_fn=list)

    # Batches that are a thousand times as large get to the same place sooner.
    original = make(4000)
    original.load_state_dict(make().state_dict())
    sum(1 for _ in islice(original, place // 1000))
    state, expected = original.state_dict(), next(original)[:4]

    def trial() -> float:
        loader, batches = make(), []
        took = seconds(lambda: loader.load_state_dict(state)) + seconds(lambda: batches.append(next(loader)))
        assert batches == [expected]
        return took

    return trial
