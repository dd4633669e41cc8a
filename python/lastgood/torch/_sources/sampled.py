"""A map-style data set in a sampler's order. A resume draws the indices again, and loads none of their samples."""

import contextlib
import copy
import operator
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from ..._errors import warn
from ..._order import Order, Task, words
from .. import _seeding
from .._fetch import Fetcher
from .._workers import Stream
from .base import MAX_COUNT, MAX_SEED, BatchInfo, Settings, Source, keep_saved
from .reading import Bar, Point, Reading

# How many indices, or batches of them, are drawn at a time.
_CHUNK = {False: 1024, True: 32}
# The attributes by which a sampler shows that it gives one rank's part.
_RANK_ATTRIBUTES = ("num_replicas", "world_size", "num_processes", "rank")


class Sampled(Source):
    LIMITS = dict.fromkeys(("epoch", "position", "drawn", "read", "check", "parts"), MAX_COUNT) | {"seed": MAX_SEED}
    KIND = "with a sampler"

    def __init__(self, settings: Settings, order: Order, sampler: Any, gives_batches: bool) -> None:
        super().__init__(settings, order._replace(batch_size=1) if gives_batches else order)
        self._sampler, self._gives_batches = sampler, gives_batches
        self._layers = list(_layers(sampler))
        self._divides = any(getattr(it, name, None) is not None for it in self._layers for name in _RANK_ATTRIBUTES)
        # The first epoch that this sampler object has not been through.
        self._fresh_epoch = 0
        self._stream: tuple[_Feed, Stream] | None = None
        self.begin(0)

    @property
    def position(self) -> int:
        return self._position

    @property
    def _share(self) -> Order:
        return self.order._replace(rank=0, world_size=1) if self._divides else self.order

    @property
    def _parts(self) -> int:
        return self.order.world_size if self._divides else 1

    def count(self) -> int | None:
        with contextlib.suppress(TypeError):
            return self._steps_in(len(self._sampler), self._share)
        return None

    def exhausted(self) -> bool:
        return self._epoch_draws().peek(0) is None

    def begin(self, epoch: int) -> None:
        if self._stream and self._stream[0].ahead:
            self.close()
        elif self._stream:
            self._stream[0].draws = None
        self.epoch, self._position, self._drawn, self._reached = epoch, 0, 0, Point()
        # What the sampler and its generators held before this epoch.
        self._start: list[Any] | None = None
        self._draws: _Draws | None = None

    def take(self, load: bool) -> tuple[Any, BatchInfo]:
        self._enter_a_batch()
        if not load:
            self.close()
        batch = self._load() if load else None
        task, self._reached = self._epoch_draws().waiting.popleft()
        self._position, self._drawn = self._position + 1, task.end
        return batch, BatchInfo(epoch=self.epoch, position=self._position - 1, indices=tuple(task.indices))

    def state(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "position": self._position,
            "drawn": self._drawn,
            "read": self._reached.read,
            "check": self._reached.check,
            "parts": self._parts,
            "seed": self._order.seed,
            "batch_sampler" if self._gives_batches else "sampler": copy.deepcopy(self._start or self._snapshot()),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        keep_saved(state, seed=self._order.seed)
        self.close()
        self.begin(int(state["epoch"]))
        self._order = self._order._replace(seed=int(state["seed"]))
        self._position, self._drawn = int(state["position"]), int(state["drawn"])
        self._reached = Point(int(state["read"]), int(state["check"]))
        self._start = copy.deepcopy(state["batch_sampler" if self._gives_batches else "sampler"])
        if self._drawn and state["parts"] != self._parts:
            self._drawn = self._drawn * state["parts"] // self._parts
            self._reached = Point(self._drawn, -1)
            warn(
                [
                    f"the sampler divided the data among {state['parts']} ranks, and now among {self._parts}. The "
                    "loader goes on at the same share of the epoch, in which some samples may be repeated or skipped"
                ]
            )

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream[1].close()

    def _load(self) -> Any:
        if self._stream is None:
            feed = _Feed(self._epoch_draws())
            self._stream = feed, Stream(Fetcher(self.dataset, self._collate), feed, self._options)
        feed, stream = self._stream
        feed.draws = self._epoch_draws()
        while True:
            batch = next(stream)
            if feed.issued.popleft():
                feed.ahead -= 1
                return batch

    def _epoch_draws(self) -> "_Draws":
        if self._draws is None or self._draws.failed:
            with _seeding.isolated():
                self._draws = _Draws(self._open())
        return self._draws

    def _open(self) -> Iterator[tuple[Task, Point]]:
        bar, kept = Bar("drawing the sampler's indices again"), list[Any]()
        # Without a `state_dict`, an epoch may depend on those before it, as when a list is shuffled in place.
        for epoch in range(self._fresh_epoch, self.epoch) if any(map(_hides_state, self._layers)) else ():
            reading = self._read(epoch)
            while reading.chunk():
                bar.show(epoch, self.epoch)
        if self._start is None:
            self._start = self._snapshot()
        else:
            self._go_back(self._start)
        reading, self._fresh_epoch = self._read(self.epoch), self.epoch + 1
        while reading.advance(self._reached, self._drawn, kept):
            bar.show(reading.read, self._reached.read)
        bar.clear()
        if self._reached.check >= 0 and not reading.agrees_with(self._reached):
            warn(
                [
                    f"the sampler gave other indices in epoch {self.epoch} than before, so the resume is not exact. "
                    "Build it the same way at each start, and let it draw from the global generators or its own"
                ]
            )
        seeds = self._order.seed, self.epoch, self.order.rank
        return _tasks(self._share, seeds, self._drawn, kept, reading, self._gives_batches)

    def _read(self, epoch: int) -> Reading:
        for layer in self._layers:
            if hasattr(layer, "set_epoch"):
                layer.set_epoch(epoch)
        # A batch sampler may fill one list again and again.
        source = map(list, _Lazy(self._sampler)) if self._gives_batches else self._sampler
        seed, size = self._order.seed, _CHUNK[self._gives_batches]
        return Reading(source, size, lambda read: words(b"sampler", seed, epoch, read), Point(), saves=False)

    def _holders(self) -> list[Any]:
        generators = [it for layer in self._layers for it in getattr(layer, "__dict__", {}).values()]
        return [*filter(_saves, self._layers), *filter(_seeding.is_generator, generators)]

    def _snapshot(self) -> list[Any]:
        return [
            [type(it).__name__, copy.deepcopy(it.state_dict()) if _saves(it) else _seeding.get_state(it)]
            for it in self._holders()
        ]

    def _go_back(self, snapshot: list[Any]) -> None:
        for holder, (kind, state) in zip(self._holders(), copy.deepcopy(snapshot), strict=False):
            if kind == type(holder).__name__:
                holder.load_state_dict(state) if _saves(holder) else _seeding.set_state(holder, state)


class _Draws:
    """The tasks of one epoch that have not been consumed, made as they are asked for."""

    def __init__(self, tasks: Iterator[tuple[Task, Point]]) -> None:
        self._tasks, self.failed = tasks, False
        self.waiting: deque[tuple[Task, Point]] = deque()

    def peek(self, index: int) -> Task | None:
        try:
            while len(self.waiting) <= index and (made := next(self._tasks, None)):
                self.waiting.append(made)
        except BaseException:
            self.failed = True
            raise
        return self.waiting[index][0] if index < len(self.waiting) else None


class _Feed(Iterator[Task | None]):
    """Gives the workers their tasks. Between two epochs it gives them None, since the loop may change the sampler."""

    def __init__(self, draws: _Draws) -> None:
        self.draws: _Draws | None = draws
        self.issued: deque[bool] = deque()
        self.ahead = 0

    def __next__(self) -> Task | None:
        task = self.draws.peek(self.ahead) if self.draws else None
        self.issued.append(task is not None)
        self.ahead += task is not None
        return task


class _Lazy:
    """Puts off a sampler's `__iter__`, which may draw, until the generators have been seeded."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler

    def __iter__(self) -> Iterator[Any]:
        yield from self._sampler


def _tasks(
    share: Order, seeds: tuple[int, int, int], drawn: int, kept: list[Any], reading: Reading, gives_batches: bool
) -> Iterator[tuple[Task, Point]]:
    def chunk() -> list[Any]:
        with _seeding.isolated():
            return reading.chunk()

    for taken, items, _ in share.dealt(chain(kept, chain.from_iterable(iter(chunk, [])))):
        indices = list(map(_plain, items[0] if gives_batches else items))
        task = Task(seeds[1], drawn, drawn := drawn + taken, indices, words(b"sampled", *seeds, drawn))
        yield task, Point(reading.read, reading.check)


def _plain(index: Any) -> Any:
    """Turn a NumPy or torch integer into Python's. A key may be anything else too."""
    is_number = hasattr(index, "__index__") and getattr(index, "ndim", 0) == 0
    return operator.index(index) if is_number else index


def _layers(sampler: Any) -> Iterator[Any]:
    yield sampler
    for name in ("batch_sampler", "sampler"):
        if (inner := getattr(sampler, name, None)) is not None and inner is not sampler:
            yield from _layers(inner)


def _saves(value: Any) -> bool:
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def _hides_state(sampler: Any) -> bool:
    return not _saves(sampler) and type(sampler).__module__.partition(".")[0] not in ("torch", "builtins", "numpy")
