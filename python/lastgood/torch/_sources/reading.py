"""Reads one epoch of a sampler or a stream so that it can be read again, and notices if it then differs."""

import copy
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from .._seeding import seed_globals
from .fingerprint import fingerprint

_FIRST_REPORT_SECONDS = 0.5


class Point(NamedTuple):
    """A place between two chunks: the items before it, their checksum, and what the source's `state_dict` said."""

    read: int = 0
    check: int = 0
    state: Any = None


class Reading:
    """It reads in chunks, and seeds the global generators for each. So it does not matter what runs in between."""

    def __init__(self, source: Any, size: int, seeds: Callable[[int], tuple[int, ...]], start: Point, saves: bool):
        self._source, self._size, self._seeds, self._saves = source, size, seeds, saves
        self._items: Iterator[Any] | None = None
        self._points = deque([start])
        self.read, self.check, self.ended = start.read, start.check, False

    def chunk(self) -> list[Any]:
        """Return the next items; none at the end."""
        if self.ended:
            return []
        if self._saves and self._items is not None:
            self._points.append(Point(self.read, self.check, copy.deepcopy(self._source.state_dict())))
        seed_globals(self._seeds(self.read))
        if self._items is None:
            self._items = iter(self._source)
        items = list(islice(self._items, self._size))
        self.read, self.ended = self.read + len(items), len(items) < self._size
        self.check = fingerprint(items, self.check) if items else self.check
        return items

    def rest(self) -> Iterator[Any]:
        return chain.from_iterable(iter(self.chunk, []))

    def point_before(self, index: int) -> Point:
        """Return the last point from which the item `index` can be read again, and forget the earlier ones."""
        while len(self._points) > 1 and self._points[1].read <= index:
            self._points.popleft()
        return self._points[0]

    def advance(self, target: Point, keep_from: int, kept: list[Any]) -> bool:
        """Unless `target` is reached, read a chunk, add its items from `keep_from` on to `kept`, and return True."""
        if self.ended or self.read >= target.read:
            return False
        skipped = max(keep_from - self.read, 0)
        kept += self.chunk()[skipped:]
        self.point_before(keep_from)
        return True

    def agrees_with(self, target: Point) -> bool:
        return (self.read, self.check) == (target.read, target.check)


class Bar:
    """Shows on standard error how far a resume has come through its epoch. A log file gets a line now and then."""

    def __init__(self, label: str) -> None:
        self._label, self._due = label, time.monotonic() + _FIRST_REPORT_SECONDS
        self._drawn = False

    def show(self, done: int, total: int) -> None:
        if time.monotonic() >= self._due:
            self._drawn, filled = sys.stderr.isatty(), 30 * done // max(total, done, 1)
            self._due = time.monotonic() + (0.1 if self._drawn else 10)
            line = f"lastgood: {self._label} [{'#' * filled:30}] {done:,} of {total:,}"
            print(f"\r{line}" if self._drawn else f"{line}\n", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
