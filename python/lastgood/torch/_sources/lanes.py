"""Takes the batches of one rank's lanes in turn, once each has reached its saved place."""

import itertools
import sys
from collections import deque
from typing import Any, NamedTuple

from ... import _ranks
from ..._errors import warn
from .._workers import Stream
from .lane import Arrived, Behind, End, Mark
from .reading import Bar


class Loaded(NamedTuple):
    batch: Any
    samples: list[Any] | None
    # The place once it is consumed: each part's mark, and the part whose turn it is.
    marks: tuple[Mark, ...]
    turn: int


class Lanes:
    """The lanes of one rank, and the batches that have been taken from them and not consumed."""

    def __init__(self, marks: tuple[Mark, ...], turn: int) -> None:
        self.streams: list[Stream] = []
        self.begin(marks, turn)

    def begin(self, marks: tuple[Mark, ...], turn: int) -> None:
        self.loaded: deque[Loaded] = deque()
        self.carried: list[Any] = [None] * len(marks)
        self._marks, self._turn, self._arrived, self._ended = list(marks), turn, False, set[int]()

    def upcoming(self, most: int) -> list[Loaded]:
        """Return the next batches of this epoch."""
        if not self._arrived:
            self._wait_for_arrival()
        while len(self.loaded) < most and len(self._ended) < len(self.streams):
            lane = self._turn % len(self.streams)
            self._turn, part = lane + 1, lane % len(self._marks)
            if lane not in self._ended:
                message, batch = next(self.streams[lane])
                if isinstance(message, End):
                    self._ended.add(lane)
                    self.carried[part] = message.carried
                else:
                    self._marks[part] = message.mark
                    turn = self._turn % len(self._marks)
                    self.loaded.append(Loaded(batch, message.samples, tuple(self._marks), turn))
        return list(itertools.islice(self.loaded, most))

    def close(self) -> None:
        for stream in self.streams:
            stream.close()

    def _wait_for_arrival(self) -> None:
        bar, news = Bar("reading the stream again, up to its saved place"), dict[int, Any]()
        while waiting := [lane for lane in range(len(self.streams)) if not isinstance(news.get(lane), Arrived)]:
            news |= {lane: next(self.streams[lane])[0] for lane in waiting}
            if behind := [it for it in news.values() if isinstance(it, Behind)]:
                bar.show(*min(((it.read, it.wanted) for it in behind), key=lambda it: it[0] - it[1]))
        bar.clear()
        self._arrived = True
        if not all(it.same for it in news.values()):
            warn(
                [
                    "the stream gave other samples than before, so the resume is not exact. Its data has changed, or "
                    "it shuffles with a generator that is not seeded; use the Loader's shuffle_buffer instead"
                ]
            )
        elif (reason := next((it.slow for it in news.values() if it.slow), None)) and not _ranks.rank_and_size()[0]:
            print(
                f"lastgood: the stream was read again from the start of its epoch, since {reason}. For quick resumes, "
                "give it state_dict and load_state_dict, and leave the shuffling to the Loader's shuffle_buffer",
                file=sys.stderr,
            )
