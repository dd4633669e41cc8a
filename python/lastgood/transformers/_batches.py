"""Lets the trainer's loop, which counts epochs and batches itself, go through a `Loader`."""

from collections.abc import Iterator
from typing import Any

from ..torch import Loader


class Batches:
    """The training data under `resumable_data=True`. `epoch` and `taken` are the loop's own place."""

    def __init__(self, loader: Loader) -> None:
        self.loader, self.dataset = loader, loader.dataset
        self.epoch = self.taken = 0
        loader._source.survey()

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self.taken = epoch, self.taken if epoch == self.epoch else 0
        if self.loader.epoch < epoch:
            # The loop never asks for an epoch's end, which a stream needs to see.
            self.loader._has_left(self.loader.epoch)
            self.loader._source.begin(epoch)

    def __iter__(self) -> Iterator[Any]:
        while self.loader._has_left(self.epoch):
            self.taken += 1
            yield next(self.loader)
