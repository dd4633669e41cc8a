"""Makes a `Loader` out of a `DataLoader`."""

import functools
import sys
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, IterableDataset, RandomSampler, SequentialSampler

from .. import _ranks
from .._errors import UsageError
from ._loader import Loader

_SHARED = "num_workers", "collate_fn", "pin_memory", "prefetch_factor", "worker_init_fn", "multiprocessing_context"


def resumable(dataloader: Any, *, seed: int | None = None, shuffle_buffer: int = 0) -> Loader:
    """Return a `Loader` with the dataset, the sampler and the settings of a `DataLoader`. A `Loader` is returned as is.

    If Accelerate has prepared it, the batches still come on its device, and each rank still gets its own.

    Args:
        seed: by default that of the `DataLoader`'s generator on a single rank, and otherwise 0.
        shuffle_buffer: as for `Loader`.
    """
    if isinstance(dataloader, Loader):
        return dataloader
    if not isinstance(dataloader, DataLoader):
        raise UsageError(f"resumable takes a torch DataLoader, not a {type(dataloader).__name__}")
    if seed is None:
        # Ranks may have seeded theirs differently, and all must go through one order.
        alone = dataloader.generator is not None and _ranks.rank_and_size()[1] == 1
        seed = dataloader.generator.initial_seed() if alone else 0
    settings = {name: getattr(dataloader, name) for name in (*_SHARED, "timeout")}
    loader = Loader(**_data(dataloader), **settings, seed=seed, shuffle_buffer=shuffle_buffer)
    if _of_accelerate(dataloader, "DataLoaderAdapter"):
        dispatches = _of_accelerate(dataloader, "DataLoaderDispatcher")
        prepared: Any = dataloader
        if device := prepared.state.device if dispatches else prepared.device:
            send = sys.modules["accelerate.utils"].send_to_device
            loader._deliver = functools.partial(send, device=device, non_blocking=prepared._non_blocking)
    return loader


def _data(dataloader: Any) -> dict[str, Any]:
    """Return the arguments that decide the batches, without Accelerate's division among the ranks."""
    dataset, batches, sampler, size = dataloader.dataset, dataloader.batch_sampler, dataloader.sampler, None
    layers = [dataloader, dataset, batches, sampler]
    # With this setting, the batch size is that of all ranks together.
    parts = _ranks.rank_and_size()[1] if any(getattr(it, "split_batches", False) is True for it in layers) else 1
    if issubclass(type(dataset), IterableDataset):
        size = dataloader.batch_size
        if _of_accelerate(dataset, "IterableDatasetShard"):
            dataset, size = dataset.dataset, dataset.batch_size
        return {"dataset": dataset, "batch_size": size and size // parts, "drop_last": dataloader.drop_last}
    batches, sampler = (
        it.batch_sampler if _of_accelerate(it, "BatchSamplerShard") else it for it in (batches, sampler)
    )
    if batches is not None and type(batches) is not BatchSampler:
        return {"dataset": dataset, "batch_sampler": batches}
    if batches is not None:
        sampler, size = batches.sampler, batches.batch_size // parts
    data = {"dataset": dataset, "batch_size": size, "drop_last": batches is not None and batches.drop_last}
    shuffles = type(sampler) is RandomSampler or _of_accelerate(sampler, "SeedableRandomSampler")
    plain = type(sampler) is SequentialSampler or (shuffles and not sampler.replacement)
    if plain and len(sampler) == len(sampler.data_source) == len(dataset):
        return {**data, "shuffle": shuffles}
    return {**data, "sampler": sampler}


def _of_accelerate(value: Any, name: str) -> bool:
    module = sys.modules.get("accelerate.data_loader")
    return module is not None and issubclass(type(value), getattr(module, name, ()))
