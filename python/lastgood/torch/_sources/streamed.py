"""An iterable data set. It starts a lane for each worker, and takes their batches in turn."""

import contextlib
import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ... import _ranks
from ..._errors import MismatchError, warn
from ..._order import Order, words
from .. import _seeding
from .._workers import Stream
from .base import MAX_COUNT, MAX_SEED, BatchInfo, Settings, Source, keep_saved
from .copies import Called, Once
from .lane import Lane, Mark, Plan
from .lanes import Lanes
from .pooling import Pool, Share
from .reading import Point
from .shuffle import Buffer

_LEAST_CHUNK = 16


class Layout(NamedTuple):
    """Into how many parts the source itself divides the stream: among a rank's workers, and among the ranks."""

    workers: int = 1
    ranks: int = 1


class Streamed(Source):
    LIMITS = dict.fromkeys(("epoch", "position", "shuffle_buffer", "chunk", "ranks", "turn", "pooled"), MAX_COUNT)
    LIMITS |= {"seed": MAX_SEED}
    KIND = "over a stream"

    def __init__(self, settings: Settings, order: Order, buffer: int) -> None:
        super().__init__(settings, order)
        self._buffer, self._chunk, self._source = buffer, max(order.batch_size, _LEAST_CHUNK), self.dataset
        if isinstance(self.dataset, Iterator) and not hasattr(self.dataset, "state_dict"):
            self._source, self._options = Once(self.dataset, self._chunk), self._options._replace(num_workers=0)
        elif not isinstance(self.dataset, Iterable):
            self._source = Called(self.dataset)
        # The layout that the source has now, and the one that this epoch goes by.
        self._surveyed: Layout | None = None
        self._layout = Layout()
        self._marks: tuple[Mark, ...] = (Mark(),)
        # `_pooled` counts the samples that the ranks have consumed of the last ones, which they share.
        self._position = self._turn = self._pooled = 0
        self._pool: Pool | None = None
        self._lanes: Lanes | None = None
        self._next: Share | list[Any] | None = None

    @property
    def position(self) -> int:
        return self._position

    def count(self) -> int | None:
        with contextlib.suppress(TypeError):
            return self._steps_in(len(self.dataset), self._share(self._surveyed or self._layout))
        return None

    def survey(self) -> None:
        if self._surveyed is not None:
            return
        order, workers = self.order, self._options.num_workers
        if order.world_size > 1 and (order.rank, order.world_size) == _ranks.rank_and_size():
            self._pool = self._pool or Pool()
        found = []
        if workers > 1 or self._pool:
            with contextlib.closing(self._launch(Layout(max(workers, 1)), None)) as lanes:
                found = [next(stream)[0] for stream in lanes.streams]
        checks = [it.check for it in found]
        by_worker = len(set(checks)) > 1 or any(it.asked for it in found)
        # This is how `datasets` marks a stream that `split_dataset_by_node` has divided.
        by_rank = getattr(self.dataset, "_distributed", None) is not None
        if self._pool:
            answers = self._pool.exchange((checks, by_worker))
            by_rank |= any(other != checks for other, _ in answers)
            by_worker = any(other for _, other in answers)
        self._surveyed = Layout(max(workers, 1) if by_worker else 1, order.world_size if by_rank else 1)

    def exhausted(self) -> bool:
        if self._next is None:
            lanes = self._start()
            if self._pool and self._layout.ranks > 1:
                self._next = self._pool.step(self.order, lanes.upcoming)
            else:
                self._next = next((Share(it.batch, 1) for it in lanes.upcoming(1)), None) or []
        return isinstance(self._next, list) and self._pooled >= len(self._next)

    def begin(self, epoch: int) -> None:
        lanes, goes_on = self._lanes, epoch == self.epoch + 1 and isinstance(self._next, list)
        carried = lanes.carried if lanes and goes_on else [mark.carried for mark in self._marks]
        self.epoch, self._marks, self._next = epoch, tuple(Mark(carried=it) for it in carried), None
        self._position = self._turn = self._pooled = 0
        if lanes and goes_on and self._layout == self._surveyed:
            lanes.begin(self._marks, 0)
        else:
            self.close()

    def take(self, load: bool) -> tuple[Any, BatchInfo]:
        self._enter_a_batch()
        if isinstance(self._next, list):
            first, count, end = next(self.order._replace(length=len(self._next)).spans(self._pooled))
            with _seeding.isolated():
                _seeding.seed_globals(words(b"pooled", self._order.seed, self.epoch, first))
                batch, self._pooled = self._collate(self._next[first : first + count]), end
        else:
            assert self._next and self._lanes
            (batch, used), self._next = self._next, None
            for _ in range(used):
                _, _, self._marks, self._turn = self._lanes.loaded.popleft()
        self._position += 1
        return batch, BatchInfo(epoch=self.epoch, position=self._position - 1, indices=())

    def state(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "position": self._position,
            "seed": self._order.seed,
            "shuffle_buffer": self._buffer,
            "chunk": self._chunk,
            "ranks": self._layout.ranks,
            "turn": self._turn,
            "pooled": self._pooled,
            "parts": copy.deepcopy(
                [[it.given, it.origin, *it.point, *it.reached[:2], it.carried] for it in self._marks]
            ),
        }

    def check(self, saved: Any) -> None:
        super().check(saved)
        parts = saved["parts"] if isinstance(saved["parts"], list) and saved["chunk"] and saved["ranks"] else []
        if not parts or not all(isinstance(it, list) and len(it) == 8 for it in parts):
            raise MismatchError("the saved loader's place in its stream is malformed")

    def restore(self, state: Mapping[str, Any]) -> None:
        keep_saved(state, seed=self._order.seed, shuffle_buffer=self._buffer)
        self.close()
        self._order = self._order._replace(seed=int(state["seed"]))
        self.epoch, self._position, self._buffer, self._chunk, self._turn, self._pooled = (
            int(state[key]) for key in ("epoch", "position", "shuffle_buffer", "chunk", "turn", "pooled")
        )
        parts = copy.deepcopy(state["parts"])
        self._marks = tuple(Mark(it[0], it[1], Point(*it[2:5]), Point(*it[5:7]), it[7]) for it in parts)
        self._layout = Layout(len(parts), int(state["ranks"]))

    def close(self) -> None:
        lanes, self._lanes, self._next = self._lanes, None, None
        if lanes is not None:
            lanes.close()

    def _share(self, layout: Layout) -> Order:
        return self.order._replace(rank=0, world_size=1) if layout.ranks > 1 else self.order

    def _start(self) -> Lanes:
        if self._lanes is None:
            self.survey()
            assert self._surveyed
            if self._layout != self._surveyed:
                self._adapt(self._surveyed)
            self._lanes = self._launch(self._layout, self._marks)
        return self._lanes

    def _adapt(self, new: Layout) -> None:
        old = self._layout
        if not self._position:
            self._layout, self._marks = new, (Mark(),) * new.workers
        elif old.ranks == new.ranks:
            how = f"{old.workers} workers" if old.workers > 1 else "each worker reading all of it"
            warn(
                [
                    f"the stream divides itself among the workers, whose number has changed. To stay exact, epoch "
                    f"{self.epoch} goes on with {how}. Later epochs use the new number, and so have another order"
                ]
            )
        else:
            given = sum(mark.given for mark in self._marks) * old.ranks // (new.ranks * new.workers)
            origin = Buffer(self._buffer, 0).origin(given, None)
            self._layout, self._marks = new, (Mark(given, origin, Point(), Point(origin + 1, -1)),) * new.workers
            self._turn = self._pooled = 0
            warn(
                [
                    f"the stream divided itself among {old.ranks} ranks, and now among {new.ranks}. The loader goes on "
                    f"at the same share of epoch {self.epoch}, in which some samples may be repeated or skipped"
                ]
            )

    def _launch(self, layout: Layout, marks: tuple[Mark, ...] | None) -> Lanes:
        workers = layout.workers if layout.workers > 1 else self._options.num_workers
        options = self._options._replace(num_workers=min(workers, 1), worker_init_fn=None)
        lanes = Lanes(marks or (), self._turn if layout.workers > 1 else 0)
        try:
            for number in range(max(workers, 1)):
                own, whole = (number, max(workers, 1)), (0, 1)
                part, turn = (own, whole) if layout.workers > 1 else (whole, own)
                plan = Plan(
                    *(self._share(layout), self._chunk, self._buffer, self.epoch, marks[part[0]] if marks else None),
                    *(part, turn, self.order.rank, layout.ranks if layout.ranks > 1 else 0, workers > 0),
                )
                lane = Lane(self._source, self._collate, self._options.worker_init_fn, plan)
                lanes.streams.append(Stream(lane, itertools.count(), options))
        except BaseException:
            lanes.close()
            raise
        return lanes
