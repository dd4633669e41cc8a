"""A data loader whose whole state is its position in the data."""

import itertools
import math
import multiprocessing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.context import BaseContext
from typing import Any

from torch.utils.data import IterableDataset, default_collate

from .. import _ranks
from .._arguments import whole
from .._data import Dataset
from .._data.batches import check_same_data
from .._errors import MismatchError, UsageError, warn
from ._order import Order, Task
from ._rows import Shuffled, dense_rows
from ._workers import Options, Stream

_MAX_SEED = 2**64 - 1
_STATE_LIMITS = {"epoch": 2**63 - 1, "samples": 2**63 - 1, "length": 2**63 - 1, "seed": _MAX_SEED, "shuffle": 1}


@dataclass(frozen=True, kw_only=True)
class BatchInfo:
    """Where a batch came from. `position` counts the batches before it in its epoch."""

    epoch: int
    position: int
    indices: tuple[int, ...]


class Loader:
    """A shuffled loader over a map-style dataset that resumes exactly. Put it in the run's state.

    `next(loader)` never ends, and `for` covers the rest of one epoch. The global generators of Python,
    NumPy and torch are seeded for each batch, so random augmentation repeats with any number of workers;
    the trainer's own generators stay as they are. The other arguments are those of torch's `DataLoader`.

    Under `torch.distributed`, each rank gets its own `batch_size` samples of each step, and a resume on
    another number of ranks goes on from the same sample. `rank` and `world_size` override the process group's.

    Over a `lastgood.Dataset` it gives the rows of `dataset.batches` as dense tensors. There `collate_fn`
    takes the whole batch, and `last_batch.indices` are positions in the epoch's order.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        *,
        seed: int = 0,
        shuffle: bool = True,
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
        length, batch_size = _length(dataset), whole(batch_size, "batch_size", 1)
        seed = whole(seed, "seed", most=_MAX_SEED)
        self._rank_and_size = _ranks.checked_rank_and_size(rank, world_size)
        self._settings = Order(length, batch_size, seed, bool(shuffle), bool(drop_last), 0, 1)
        self._dataset, self._stored = dataset, isinstance(dataset, Dataset)
        self._check_order()
        for name, function in ("collate_fn", collate_fn), ("worker_init_fn", worker_init_fn):
            if function is not None and not callable(function):
                raise UsageError(f"{name} must be a function, not {function!r}")
        if not isinstance(timeout, int | float) or not 0 <= timeout < math.inf:
            raise UsageError(f"timeout must be a number of seconds, or 0 for none, not {timeout!r}")
        self._options = Options(
            whole(num_workers, "num_workers", most=1024),
            bool(pin_memory),
            2 if prefetch_factor is None else whole(prefetch_factor, "prefetch_factor", 1, 1024),
            worker_init_fn,
            _context(multiprocessing_context),
            timeout,
        )
        if self._stored and not shuffle:
            raise UsageError("a Loader always shuffles a stored data set; to read it in order, use its pages()")
        self._collate = (dense_rows if self._stored else default_collate) if collate_fn is None else collate_fn
        self._epoch = self._samples = 0
        self._last: BatchInfo | None = None
        self._last_came_from_for = False
        self._source: tuple[Order, Iterator[Task], Stream] | None = None

    @property
    def _order(self) -> Order:
        # The rank is looked up late, since a framework may start its process group after the loader is made.
        if self._rank_and_size is None and _ranks.distributed():
            self._rank_and_size = _ranks.rank_and_size()
        rank, world_size = self._rank_and_size or (0, 1)
        if (rank, world_size) != (self._settings.rank, self._settings.world_size):
            self._settings = self._settings._replace(rank=rank, world_size=world_size)
        return self._settings

    @property
    def dataset(self) -> Any:
        """The dataset."""
        return self._dataset

    @property
    def batch_size(self) -> int:
        """The number of samples in a full batch."""
        return self._order.batch_size

    @property
    def epoch(self) -> int:
        """The current epoch, from 0. It moves on when a `for` ends, or with the next epoch's first batch."""
        return self._epoch

    @property
    def position(self) -> int:
        """The number of batches consumed in this epoch."""
        return -(-self._samples // self._order.stride)

    @property
    def last_batch(self) -> BatchInfo | None:
        """Where the batch last returned came from; None at the start and after a restore."""
        return self._last

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch."""
        full, rest = divmod(self._order.length, self._order.stride)
        return full + (rest > 0 and not self._order.drop_last)

    def __next__(self) -> Any:
        """Return the next batch, from the next epoch if this one is used up."""
        try:
            if self._source is None or self._source[0] != self._order:
                self.close()
                self._check_order()
                order, dataset = self._order, self._dataset
                if self._stored:
                    # A stored data set is shuffled by its own cursor, a few pages at a time.
                    order, dataset = order._replace(shuffle=False), Shuffled(dataset, order.seed)
                consumed, prefetched = itertools.tee(order.tasks(self._epoch, self._samples))
                self._source = self._order, consumed, Stream(dataset, self._collate, prefetched, self._options)
            batch = next(self._source[2])
            task = next(self._source[1])
            position = self.position if task.epoch == self._epoch else 0
            self._last = BatchInfo(epoch=task.epoch, position=position, indices=tuple(task.indices))
            self._last_came_from_for = False
            self._epoch, self._samples = task.epoch, task.end
        except BaseException:
            # The stream may have moved past the batch that was not delivered.
            self.close()
            raise
        return batch

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the rest of this epoch, which is nothing after a resume at its last batch."""
        return _EpochIterator(self)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the batch last returned, whatever has been prefetched."""
        return {
            "epoch": self._epoch,
            "samples": self._samples,
            "length": self._order.length,
            "seed": self._order.seed,
            "shuffle": int(self._order.shuffle),
            **({"data": self._dataset.fingerprint} if self._stored else {}),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to a saved position. The saved seed and `shuffle` replace this loader's; its batch size stays."""
        self._check_state(state)
        order = self._order._replace(seed=int(state["seed"]), shuffle=bool(state["shuffle"]))
        if order != self._order:
            warn(
                [
                    f"the loader goes on with the saved seed={order.seed} and shuffle={order.shuffle}, not "
                    f"seed={self._order.seed} and shuffle={self._order.shuffle}; for a new order, "
                    "make a new loader after the resume and put it in the state"
                ]
            )
        self.close()
        self._settings, self._epoch, self._samples = order, int(state["epoch"]), int(state["samples"])
        self._last, self._last_came_from_for = None, False

    def close(self) -> None:
        """End the workers. The position is kept, and asking for another batch starts them again."""
        source, self._source = self._source, None
        if source is not None:
            source[2].close()

    def __repr__(self) -> str:
        return f"<lastgood.torch.Loader at epoch {self.epoch}, batch {self.position} of {len(self)}>"

    def _check_order(self) -> None:
        order = self._order
        if self._stored and order.world_size > 1 and self._dataset._part not in (None, (0, 1)):
            raise UsageError(
                "this data set is one rank's part already, and the loader would divide it among the ranks again; "
                "give the loader run.dataset(name)"
            )
        if order.exhausted(0):
            ranks = f" for each of {order.world_size} ranks" if order.world_size > 1 else ""
            raise UsageError(
                f"drop_last=True leaves no batch of {order.batch_size}{ranks} in a dataset of {order.length} samples"
            )

    def _check_state(self, saved: object) -> None:
        """Raise `MismatchError` if `load_state_dict` would refuse `saved`. Changes nothing."""
        if not isinstance(saved, Mapping) or saved.keys() != self.state_dict().keys():
            raise MismatchError(f"the saved state is not a Loader's, which has the keys {', '.join(self.state_dict())}")
        if self._stored:
            check_same_data(saved["data"], self._dataset._native)
        try:
            for key, most in _STATE_LIMITS.items():
                whole(saved[key], f"the saved loader's {key}", most=most)
            whole(saved["samples"], "the saved loader's samples", most=saved["length"])
        except UsageError as error:
            raise MismatchError(str(error)) from None
        if saved["length"] != self._order.length:
            raise MismatchError(
                f"the loader was saved over a dataset of {saved['length']} samples, and this one has "
                f"{self._order.length}; use the same dataset, or resume with strict=False to start this one afresh"
            )


class _EpochIterator(Iterator[Any]):
    """Serves one `for` over a loader. It is not a generator, since an exception from the dataset would end one."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._epoch: int | None = None

    def __next__(self) -> Any:
        loader = self._loader
        exhausted = loader._order.exhausted(loader._samples)
        if self._epoch is None:
            if exhausted and loader._last_came_from_for:
                # `zip` and `islice` take an epoch's last batch and never ask for its end.
                loader._epoch, loader._samples, exhausted = loader._epoch + 1, 0, False
            self._epoch = loader._epoch
        if self._epoch != loader._epoch:
            raise StopIteration
        if exhausted:
            # The epoch moves on only now, so that a resume at the last batch still runs the code after the `for`.
            loader._epoch, loader._samples = loader._epoch + 1, 0
            raise StopIteration
        batch = next(loader)
        loader._last_came_from_for = True
        return batch


def _length(dataset: Any) -> int:
    indexed = isinstance(dataset, Dataset) or hasattr(dataset, "__getitem__") or hasattr(dataset, "__getitems__")
    if isinstance(dataset, IterableDataset) or not indexed or not hasattr(dataset, "__len__"):
        raise UsageError(
            f"Loader needs a map-style dataset, with __len__ and __getitem__, not {type(dataset).__name__}"
        )
    if not (length := len(dataset)):
        raise UsageError("the dataset is empty")
    return length


def _context(context: str | BaseContext | None) -> BaseContext | None:
    if context is None or isinstance(context, BaseContext):
        return context
    methods = multiprocessing.get_all_start_methods()
    if context not in methods:
        raise UsageError(f"multiprocessing_context must be a context or one of {methods}, not {context!r}")
    return multiprocessing.get_context(context)
