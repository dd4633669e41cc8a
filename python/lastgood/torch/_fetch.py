"""Loads one batch, with the same result in the trainer and in any worker."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from ._order import Task
from ._rows import Shuffled


class Fetcher(Dataset[Any]):
    """A dataset whose keys are tasks and whose items are whole batches."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], in_trainer: bool) -> None:
        self._stored = dataset if isinstance(dataset, Shuffled) else None
        self.dataset: Any = self._stored.dataset if self._stored else dataset
        self._collate = collate
        self._in_trainer = in_trainer

    def __getitem__(self, task: Task) -> Any:
        with _like_a_worker() if self._in_trainer else nullcontext():
            random.seed(task.seeds[0])
            np.random.seed(divmod(task.seeds[1], 2**32))
            # `torch.manual_seed` would seed every device as well.
            torch.default_generator.manual_seed(task.seeds[2])
            try:
                if self._stored:
                    return self._collate(self._stored.read(task))
                many = getattr(self.dataset, "__getitems__", None)
                return self._collate(many(task.indices) if many else [self.dataset[i] for i in task.indices])
            except StopIteration as error:
                # The loop would mistake it for the end of the epoch.
                raise RuntimeError("the dataset or collate_fn raised StopIteration") from error


@contextmanager
def _like_a_worker() -> Iterator[None]:
    """Run on one thread, since a sum's rounding depends on their number, and put the generators back."""
    python, numpy, cpu = random.getstate(), np.random.get_state(legacy=False), torch.get_rng_state()
    threads = torch.get_num_threads()
    try:
        if threads > 1:
            torch.set_num_threads(1)
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)
        if threads > 1:
            torch.set_num_threads(threads)
