"""A map-style data set in the loader's own order, in which any place is computed at once."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ..._data import Dataset
from ..._data.batches import check_same_data
from ..._errors import MismatchError, UsageError
from ..._order import Order, Task
from .._fetch import Fetcher
from .._rows import Shuffled
from .._workers import Stream
from .base import MAX_COUNT, MAX_SEED, BatchInfo, Settings, Source, keep_saved


class Indexed(Source):
    LIMITS = dict.fromkeys(("epoch", "samples", "length"), MAX_COUNT) | {"seed": MAX_SEED, "shuffle": 1}
    KIND = "over a map-style dataset"

    def __init__(self, settings: Settings, order: Order) -> None:
        super().__init__(settings, order)
        self._stored, self._samples = isinstance(self.dataset, Dataset), 0
        self._open: tuple[Order, Iterator[Task], Stream] | None = None
        if not order.length:
            raise UsageError("the dataset is empty")
        if self._stored and not order.shuffle:
            raise UsageError("a Loader always shuffles a stored data set; to read it in order, use its pages()")
        self._check_order()

    @property
    def position(self) -> int:
        return -(-self._samples // self.order.stride)

    def count(self) -> int:
        return self._steps_in(self.order.length, self.order)

    def exhausted(self) -> bool:
        return self.order.exhausted(self._samples)

    def begin(self, epoch: int) -> None:
        # Otherwise the workers are loading that epoch already.
        if epoch != self.epoch + 1 or not self.exhausted():
            self.close()
        self.epoch, self._samples = epoch, 0

    def take(self, load: bool) -> tuple[Any, BatchInfo]:
        if not load or (self._open and self._open[0] != self.order):
            self.close()
        # A stored data set is shuffled by its own cursor, a few pages at a time.
        order = self.order._replace(shuffle=False) if self._stored else self.order
        if self._open is None:
            self._check_order()
            consumed, prefetched = itertools.tee(order.tasks(self.epoch, self._samples))
            if load:
                dataset = Shuffled(self.dataset, order.seed) if self._stored else self.dataset
                self._open = self.order, consumed, Stream(Fetcher(dataset, self._collate), prefetched, self._options)
        batch, task = (next(self._open[2]), next(self._open[1])) if self._open else (None, next(consumed))
        position = self.position if task.epoch == self.epoch else 0
        self.epoch, self._samples, self.span = task.epoch, task.end, (order, task.start, len(task.indices))
        return batch, BatchInfo(epoch=task.epoch, position=position, indices=tuple(task.indices))

    def state(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "samples": self._samples,
            "length": self._order.length,
            "seed": self._order.seed,
            "shuffle": int(self._order.shuffle),
            **({"data": self.dataset.fingerprint} if self._stored else {}),
        }

    def check(self, saved: Any) -> None:
        super().check(saved)
        if self._stored:
            check_same_data(saved["data"], self.dataset._native)
        if saved["length"] != self._order.length:
            raise MismatchError(
                f"the loader was saved over a dataset of {saved['length']} samples, and this one has "
                f"{self._order.length}; use the same dataset, or resume with strict=False to start this one afresh"
            )
        if saved["samples"] > saved["length"]:
            raise MismatchError(f"the saved loader's samples must be at most {saved['length']}, not {saved['samples']}")

    def restore(self, state: Mapping[str, Any]) -> None:
        keep_saved(state, seed=self._order.seed, shuffle=self._order.shuffle)
        self.close()
        self._order = self._order._replace(seed=int(state["seed"]), shuffle=bool(state["shuffle"]))
        self.epoch, self._samples = int(state["epoch"]), int(state["samples"])

    def close(self) -> None:
        opened, self._open = self._open, None
        if opened is not None:
            opened[2].close()

    def _check_order(self) -> None:
        order = self.order
        if self._stored and order.world_size > 1 and self.dataset._part not in (None, (0, 1)):
            raise UsageError(
                "this data set is one rank's part already, and the loader would divide it among the ranks again; "
                "give the loader run.dataset(name)"
            )
        if order.exhausted(0):
            ranks = f" for each of {order.world_size} ranks" if order.world_size > 1 else ""
            raise UsageError(
                f"drop_last=True leaves no batch of {order.batch_size}{ranks} in a dataset of {order.length} samples"
            )
