"""Fits `Loader`s into Lightning's way of fetching batches."""

from typing import Any

from lightning_utilities import apply_to_collection
from torch.utils.data import DataLoader

from ..torch import Loader, resumable
from ._pl import CombinedLoader, _DataFetcher, _PrefetchDataFetcher


class PeekingFetcher(_PrefetchDataFetcher):
    """Asks a `Loader` whether its epoch has ended. Lightning would count, or take a batch ahead of the checkpoint."""

    def __iter__(self) -> "PeekingFetcher":
        _DataFetcher.__iter__(self)
        return self

    def __next__(self) -> Any:
        if self.done:
            raise StopIteration
        batch = _DataFetcher.__next__(self)
        (loader,) = self.combined_loader.flattened
        self.done |= not loader._has_left(loader.last_batch.epoch)
        return batch


def prepared(data: Any, converts: bool, epoch: int) -> Any:
    """Return what `train_dataloader` gave, with each `DataLoader` as a `Loader` if it `converts`."""

    def prepare(given: Any) -> Any:
        loader = resumable(given) if converts else given
        if isinstance(loader, Loader):
            if loader is not given and epoch:
                # Or a loader that is made anew for each epoch would repeat the first one's order.
                loader._source.begin(epoch)
            loader._source.survey()
        return loader

    if not isinstance(data, CombinedLoader):
        return apply_to_collection(data, (DataLoader, Loader), prepare)
    data.flattened = [apply_to_collection(it, (DataLoader, Loader), prepare) for it in data.flattened]
    return data
