"""Loads one batch, with the same result in the trainer and in any worker."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.data import Dataset

from .._order import Task
from ._rows import Shuffled
from ._seeding import isolated, seed_globals


@dataclass(frozen=True)
class Unbatched:
    """Stands for `collate_fn` where each sample is a batch already."""

    convert: Callable[[Any], Any]

    def __call__(self, samples: list[Any]) -> Any:
        return self.convert(samples[0])


class Fetcher(Dataset[Any]):
    """A dataset whose keys are tasks and whose items are whole batches. The key None loads nothing."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any]) -> None:
        self._stored = dataset if isinstance(dataset, Shuffled) else None
        self.dataset: Any = self._stored.dataset if self._stored else dataset
        self._collate = collate

    def __getitem__(self, task: Task | None) -> Any:
        if task is None:
            return None
        with isolated():
            seed_globals(task.seeds)
            try:
                if self._stored:
                    return self._collate(self._stored.read(task))
                many = not isinstance(self._collate, Unbatched) and getattr(self.dataset, "__getitems__", None)
                return self._collate(many(task.indices) if many else [self.dataset[i] for i in task.indices])
            except StopIteration as error:
                # The loop would mistake it for the end of the epoch.
                raise RuntimeError("the dataset or collate_fn raised StopIteration") from error
