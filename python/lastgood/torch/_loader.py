"""A data loader that resumes exactly, over any kind of data."""

import math
import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Mapping
from multiprocessing.context import BaseContext
from typing import Any

from torch.utils.data import IterableDataset, default_collate, default_convert

from .. import _ranks
from .._arguments import whole
from .._batches import Ledger
from .._data import Dataset
from .._errors import UnsupportedValueError, UsageError
from .._order import Order
from ._fetch import Unbatched
from ._rows import dense_rows
from ._sources import BatchInfo, Indexed, Sampled, Settings, Source, Streamed
from ._sources.base import MAX_SEED
from ._workers import Options


class Loader:
    """A loader that resumes exactly, over a map-style or an iterable dataset. Put it in the run's state.

    `next(loader)` never ends, and `for` covers the rest of one epoch. The global generators of Python,
    NumPy and torch are seeded for each batch, so random augmentation repeats with any number of workers;
    the trainer's own generators stay as they are. The other arguments are those of torch's `DataLoader`.

    `shuffle` is for a map-style dataset without a sampler. A stream, which may also be a generator's function,
    is shuffled by `shuffle_buffer`, the number of samples to hold.

    Under `torch.distributed`, each rank gets its own `batch_size` samples of each step, and a resume on
    another number of ranks goes on from the same sample. `rank` and `world_size` override the process group's.

    Over a `lastgood.Dataset` it gives the rows of `dataset.batches` as dense tensors. There `collate_fn`
    takes the whole batch, and `last_batch.indices` are positions in the epoch's order.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        *,
        seed: int = 0,
        shuffle: bool = True,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        shuffle_buffer: int = 0,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        drop_last: bool = False,
        pin_memory: bool = False,
        prefetch_factor: int | None = None,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: str | BaseContext | None = None,
        timeout: float = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        for name, function in ("collate_fn", collate_fn), ("worker_init_fn", worker_init_fn):
            if function is not None and not callable(function):
                raise UsageError(f"{name} must be a function, not {function!r}")
        if not isinstance(timeout, int | float) or not 0 <= timeout < math.inf:
            raise UsageError(f"timeout must be a number of seconds, or 0 for none, not {timeout!r}")
        if batch_sampler is not None and (batch_size not in (1, None) or sampler is not None or drop_last):
            raise UsageError("a batch_sampler makes the batches, so leave out batch_size, sampler and drop_last")
        options = Options(
            whole(num_workers, "num_workers", most=1024),
            bool(pin_memory),
            2 if prefetch_factor is None else whole(prefetch_factor, "prefetch_factor", 1, 1024),
            worker_init_fn,
            _context(multiprocessing_context),
            timeout,
        )
        stored = isinstance(dataset, Dataset)
        if batch_size is None and stored:
            raise UsageError("a Loader over a stored data set needs a batch_size")
        size = 1 if batch_size is None else whole(batch_size, "batch_size", 1)
        collate: Callable[[Any], Any] = collate_fn or (dense_rows if stored else default_collate)
        if batch_size is None and batch_sampler is None:
            collate = Unbatched(collate_fn or default_convert)
        settings = Settings(dataset, collate, options, _ranks.checked_rank_and_size(rank, world_size))
        order = Order(0, size, whole(seed, "seed", most=MAX_SEED), bool(shuffle), bool(drop_last), 0, 1)
        self._source = _source(settings, order, sampler, batch_sampler, whole(shuffle_buffer, "shuffle_buffer"))
        self._sampler, self._batch_sampler = sampler, batch_sampler
        self._ledger = Ledger()
        self._last: BatchInfo | None = None
        self._last_came_from_for = False
        # It is applied to each batch in the trainer, as to move it to a device.
        self._deliver: Callable[[Any], Any] | None = None

    @property
    def dataset(self) -> Any:
        """The dataset."""
        return self._source.dataset

    @property
    def sampler(self) -> Any:
        """The sampler that was given, or None."""
        return self._sampler

    @property
    def batch_sampler(self) -> Any:
        """The batch sampler that was given, or None."""
        return self._batch_sampler

    @property
    def batch_size(self) -> int:
        """The number of samples in a full batch; 1 if the loader does not make the batches."""
        return self._source.order.batch_size

    @property
    def epoch(self) -> int:
        """The current epoch, from 0. It moves on when a `for` ends, or with the next epoch's first batch."""
        return self._source.epoch

    @property
    def position(self) -> int:
        """The number of batches consumed in this epoch."""
        return self._source.position

    @property
    def last_batch(self) -> BatchInfo | None:
        """Where the batch last returned came from; None at the start and after a restore."""
        return self._last

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch. It is a `TypeError` if the stream or sampler has no length."""
        if (count := self._source.count()) is None:
            raise UnsupportedValueError("this Loader has no length, since its stream or sampler has none")
        return count

    def __next__(self) -> Any:
        """Return the next batch, from the next epoch if this one is used up."""
        if self._ledger.before_batch:
            self._ledger.before_batch()
        with _ClosedOnFailure(self):
            self._repeat_skips()
            batch, self._last = self._source.take(load=True)
        self._last_came_from_for = False
        self._ledger.took(self._last.epoch, self._last.position, self._source.span)
        return self._deliver(batch) if self._deliver else batch

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the rest of this epoch, which is nothing after a resume at its last batch."""
        return _EpochIterator(self)

    def skip(self, batches: int) -> None:
        """Pass over the next batches. The run remembers it, so a later resume or a fork skips them too.

        Another call at the same place replaces this one, so `skip(0)` forgets it. Every rank must make the call.
        """
        batches = whole(batches, "the number of batches")
        with _ClosedOnFailure(self):
            self._ledger.skip(self._place(), batches)
            self._pass_over(batches)
        self._last_came_from_for = False

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the batch last returned, whatever has been prefetched."""
        return self._source.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to a saved position. The saved seed and shuffling replace this loader's; its batch size stays."""
        self._check_state(state)
        self._source.restore(state)
        self._last, self._last_came_from_for = None, False

    def close(self) -> None:
        """End the workers. The position is kept, and asking for another batch starts them again."""
        self._source.close()

    def __repr__(self) -> str:
        total = "" if (count := self._source.count()) is None else f" of {count}"
        return f"<lastgood.torch.Loader at epoch {self.epoch}, batch {self.position}{total}>"

    def _check_state(self, saved: object) -> None:
        """Raise `MismatchError` if `load_state_dict` would refuse `saved`. Changes nothing."""
        self._source.check(saved)

    def _has_left(self, epoch: int) -> bool:
        """Return whether an epoch has another batch to give, once the skips that are due have been made."""
        with _ClosedOnFailure(self):
            while self.epoch == epoch and not self._source.exhausted():
                if not (batches := self._ledger.skips.get((epoch, self.position))):
                    return True
                self._pass_over(batches)
        return False

    def _place(self) -> tuple[int, int]:
        return (self.epoch + 1, 0) if self._source.exhausted() else (self.epoch, self.position)

    def _repeat_skips(self) -> None:
        while self._ledger.skips and (batches := self._ledger.skips.get(self._place())):
            self._pass_over(batches)

    def _pass_over(self, batches: int) -> None:
        for _ in range(batches):
            self._source.take(load=False)


class _ClosedOnFailure:
    """The workers may have moved past the batch that was not delivered, so they must start again."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:
            self._loader.close()


class _EpochIterator(Iterator[Any]):
    """Serves one `for` over a loader. It is not a generator, since an exception from the dataset would end one."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._epoch: int | None = None

    def __next__(self) -> Any:
        loader = self._loader
        if self._epoch is None:
            if loader._last_came_from_for and not loader._has_left(epoch := loader.epoch) and loader.epoch == epoch:
                # `zip` and `islice` take an epoch's last batch and never ask for its end.
                loader._source.begin(epoch + 1)
            self._epoch = loader.epoch
        # At position 0, `next` says why the epoch is empty.
        if not loader._has_left(self._epoch) and (loader.epoch, loader.position) != (self._epoch, 0):
            # The epoch moves on only now, so that a resume at the last batch still runs the code after the `for`.
            if loader.epoch == self._epoch:
                loader._source.begin(self._epoch + 1)
            raise StopIteration
        batch = next(loader)
        loader._last_came_from_for = True
        return batch


def _source(settings: Settings, order: Order, sampler: Any, batch_sampler: Any, buffer: int) -> Source:
    dataset, chosen = settings.dataset, sampler if batch_sampler is None else batch_sampler
    stored = isinstance(dataset, Dataset)
    indexed = not isinstance(dataset, IterableDataset) and any(hasattr(dataset, f"__getitem{s}__") for s in ("", "s"))
    if chosen is not None:
        if not indexed or stored:
            raise UsageError(f"a sampler needs a dataset with __getitem__, not a {type(dataset).__name__}")
        if not isinstance(chosen, Iterable):
            raise UsageError(f"a sampler must be iterable, and {chosen!r} is not")
    if chosen is not None or stored or (indexed and hasattr(dataset, "__len__")):
        if buffer:
            raise UsageError("shuffle_buffer is for a stream; shuffle=True shuffles a map-style dataset as a whole")
        if chosen is not None:
            return Sampled(settings, order, chosen, gives_batches=batch_sampler is not None)
        return Indexed(settings, order._replace(length=len(dataset)))
    if not isinstance(dataset, Iterable) and not callable(dataset):
        raise UsageError(
            "a Loader's dataset must have __len__ and __getitem__, be iterable, or be a function that returns "
            f"the samples; it is a {type(dataset).__name__}"
        )
    return Streamed(settings, order, buffer)


def _context(context: str | BaseContext | None) -> BaseContext | None:
    if context is None or isinstance(context, BaseContext):
        return context
    methods = multiprocessing.get_all_start_methods()
    if context not in methods:
        raise UsageError(f"multiprocessing_context must be a context or one of {methods}, not {context!r}")
    return multiprocessing.get_context(context)
