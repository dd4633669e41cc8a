"""A shuffle buffer that can be filled again from a bounded stretch of the stream, so no checkpoint holds its samples.

The stream is cut into segments of four quarters. Each segment is shuffled, and its quarters go to its own bucket and
the next three. A bucket is shuffled again and given out once it is full. The first three buckets are given out as one,
and so are all that are left at the end. Checkpoints depend on every constant here.
"""

from collections import deque
from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

from ..._order import permutation, words


class Buffer(NamedTuple):
    """With a `size` of 0 it keeps the order."""

    size: int
    key: int

    @property
    def _quarter(self) -> int:
        return -(-self.size // 12)

    def origin(self, given: int, length: int | None) -> int:
        """Return where to read the stream from, to go on after `given` samples. `length` is the stream's, if known."""
        if not self.size:
            # One sample earlier, so that there is something to compare.
            return max(given - 1, 0)
        segment = 4 * self._quarter
        bucket = (given + 6 * self._quarter) // segment
        return max(min(bucket, bucket if length is None else length // segment) - 3, 0) * segment

    def after(self, given: int, origin: int, samples: Iterator[Any]) -> Iterator[Any]:
        """Return what follows `given` samples. `samples` is the stream from `origin` on."""
        if not self.size:
            return islice(samples, given - origin, None)
        first = origin // (4 * self._quarter)
        return islice(self._mixed(first, samples), given - (origin + 6 * self._quarter if first else 0), None)

    def _mixed(self, first: int, samples: Iterator[Any]) -> Iterator[Any]:
        quarter, ready = self._quarter, list[Any]()
        buckets: deque[list[Any]] = deque([[], [], [], []])
        for number in count(first):
            keys, segment = words(b"buffer", self.key, number), list[Any]()
            # One in and one out, so that neither the time nor the memory comes in bursts.
            for sample in islice(samples, 4 * quarter):
                segment.append(sample)
                if ready:
                    yield ready.pop()
            while ready:
                yield ready.pop()
            if len(segment) < 4 * quarter:
                yield from _shuffled([*(sample for bucket in buckets for sample in bucket), *segment], keys[0])
                return
            segment = _shuffled(segment, keys[0])
            for place, bucket in enumerate(buckets):
                bucket += segment[place * quarter : (place + 1) * quarter]
            full = buckets.popleft()
            buckets.append([])
            if not first and number < 2:
                buckets[0][:0] = full
            elif not first or number >= first + 3:
                ready = _shuffled(full, keys[1])


def _shuffled(samples: list[Any], key: int) -> list[Any]:
    return [samples[index] for index in permutation(len(samples), key)]
