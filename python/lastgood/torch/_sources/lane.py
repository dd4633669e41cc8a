"""One process's part of a stream: it reads the source, shuffles, takes its share of each step, and collates."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, NamedTuple

from torch.utils.data import Dataset
from torch.utils.data._utils import worker

from ..._order import Order, words
from .. import _seeding
from .copies import fresh, saves_its_place
from .reading import Point, Reading
from .shuffle import Buffer

_REPORT_SECONDS = 0.1


class Mark(NamedTuple):
    """A place in one part of a stream, with all that is needed to get there again."""

    # How many samples have been consumed, and the first that the source must give again.
    given: int = 0
    origin: int = 0
    # The last point before the origin, and how far the source had been read. A check of -1 is not compared.
    point: Point = Point()
    reached: Point = Point()
    # The source's state at the end of the epoch before.
    carried: Any = None


@dataclass(frozen=True)
class Surveyed:
    """The checksum of the first samples, and whether the source asked which worker it is in."""

    check: int
    asked: bool


@dataclass(frozen=True)
class Behind:
    read: int
    wanted: int


@dataclass(frozen=True)
class Arrived:
    """It has reached its mark. `slow` says why it went through the epoch again, if it did."""

    same: bool
    slow: str | None


@dataclass(frozen=True)
class Step:
    """It comes with a batch. Near the stream's end, ranks that pool their samples also get those."""

    mark: Mark
    samples: list[Any] | None


@dataclass(frozen=True)
class End:
    carried: Any


class Plan(NamedTuple):
    """What a lane does. With `mark` None, it only surveys."""

    order: Order
    chunk: int
    buffer: int
    epoch: int
    mark: Mark | None
    # The worker that the source sees, and their number.
    part: tuple[int, int]
    # Of the part's steps, it collates those with this remainder.
    turn: tuple[int, int]
    rank: int
    # Set if the source gives each rank samples of its own.
    pooling_ranks: int
    in_worker: bool


class Lane(Dataset[Any]):
    """Each item, whatever its key, is the next pair of a message and a batch or None. The epochs never end."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], init: Callable[[int], None] | None, plan: Plan):
        self.dataset, self._collate, self._init, self._plan = dataset, collate, init, plan
        self._messages: Iterator[tuple[Any, Any]] | None = None

    def __getitem__(self, _: object) -> tuple[Any, Any]:
        self._messages = self._messages or self._run()
        with _seeding.isolated():
            # After a failure, the items that were prefetched are never looked at.
            return next(self._messages, (None, None))

    def _run(self) -> Iterator[tuple[Any, Any]]:
        plan = self._plan
        self._info = _WorkerInfo(plan.part, self.dataset)
        if plan.in_worker:
            vars(worker)["_worker_info"] = self._info
            if self._init:
                self._init(plan.part[0])
        if (mark := plan.mark) is None:
            reading = self._open(plan.epoch, None, Point())
            reading.chunk()
            yield Surveyed(reading.check, self._info.asked), None
            return
        for epoch in count(plan.epoch):
            mark = Mark(carried=(yield from self._epoch(epoch, mark)))

    def _epoch(self, epoch: int, mark: Mark) -> Generator[tuple[Any, Any], None, Any]:
        plan, (turn, turns) = self._plan, self._plan.turn
        reading, kept, mark = yield from self._reach(epoch, mark)
        key = words(b"lane", plan.order.seed, epoch, plan.part[0], plan.rank if plan.pooling_ranks else 0)[0]
        buffer, given, ahead = Buffer(plan.buffer, key), mark.given, 2 * plan.pooling_ranks * plan.order.batch_size
        samples = buffer.after(given, mark.origin, chain(_drained(kept), reading.rest()))
        for number, (taken, own, left) in enumerate(plan.order.dealt(samples, ahead + 1)):
            given += taken
            if number % turns == turn:
                origin = buffer.origin(given, reading.read if reading.ended else None)
                now = Mark(
                    given, origin, reading.point_before(origin), Point(reading.read, reading.check), mark.carried
                )
                _seeding.seed_globals(words(b"collate", key, given, plan.rank))
                yield Step(now, own if left <= ahead else None), self._collate(own)
        carried = self._source.state_dict() if saves_its_place(self._source) else None
        yield End(carried), None
        return carried

    def _reach(self, epoch: int, mark: Mark) -> Generator[tuple[Any, Any], None, tuple[Reading, list[Any], Mark]]:
        """Return a reading that has come as far as the mark's had, and what it gave from the mark's origin on."""
        slow = None if not mark.given or saves_its_place(self.dataset) else "it has no state_dict"
        if mark.point.read:
            # A failure that is not the saved state's fault comes again below.
            with contextlib.suppress(Exception):
                reading, kept = yield from self._read_from(mark.point, epoch, mark)
                if reading.agrees_with(mark.reached):
                    yield Arrived(True, None), None
                    return reading, kept, mark
            slow = "its state_dict does not bring it back to the same samples"
        reading, kept = yield from self._read_from(Point(), epoch, mark)
        if not reading.read and mark.carried is not None:
            # Its state said that it is at the end, and not where the next epoch begins.
            return (yield from self._reach(epoch, mark._replace(carried=None)))
        yield Arrived(not mark.given or mark.reached.check < 0 or reading.agrees_with(mark.reached), slow), None
        return reading, kept, mark

    def _read_from(
        self, start: Point, epoch: int, mark: Mark
    ) -> Generator[tuple[Any, Any], None, tuple[Reading, list[Any]]]:
        reading, kept, due = self._open(epoch, mark.carried, start), list[Any](), 0.0
        while reading.advance(mark.reached if mark.given else Point(1), mark.origin, kept):
            if mark.given and time.monotonic() >= due:
                yield Behind(reading.read, mark.reached.read), None
                due = time.monotonic() + _REPORT_SECONDS
        return reading, kept

    def _open(self, epoch: int, carried: Any, start: Point) -> Reading:
        plan = self._plan

        def seeds(read: int) -> tuple[int, ...]:
            # All begin alike, since a source may shuffle its files before it takes its own.
            own = (plan.part[0], plan.rank if plan.pooling_ranks else 0) if read else (0, 0)
            return words(b"stream", plan.order.seed, epoch, read, *own)

        _seeding.seed_globals(seeds(0))
        self._source = fresh(self.dataset, epoch)
        self._info.enter(self._source, words(b"worker", plan.order.seed, epoch, plan.part[0])[0] >> 1)
        if (state := start.state if start.read else carried) is not None:
            self._source.load_state_dict(fresh(state, 0))
        return Reading(self._source, plan.chunk, seeds, start, saves_its_place(self._source))


class _WorkerInfo:
    """What `get_worker_info` returns in a lane. It notices whether the source cares which worker it is in."""

    def __init__(self, part: tuple[int, int], dataset: Any) -> None:
        self._part, self.asked = part, False
        self.enter(dataset, part[0])

    def enter(self, dataset: Any, seed: int) -> None:
        self.dataset, self.seed = dataset, seed

    @property
    def id(self) -> int:
        return self._part[0]

    @property
    def num_workers(self) -> int:
        self.asked = True
        return self._part[1]


def _drained(samples: list[Any]) -> Iterator[Any]:
    samples.reverse()
    while samples:
        yield samples.pop()
