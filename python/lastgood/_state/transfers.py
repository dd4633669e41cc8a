"""Moves the bytes of arrays that are on a GPU, or are not contiguous, through buffers in host memory.

Copies to and from a GPU run beside the hashing, reading and writing of other pieces. The caller has synchronized the
arrays, and leaves them alone until it is done.
"""

import ctypes
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .. import _native

PIECE = 16 << 20
# Enough for eight requests to a bucket at once.
BATCH = 64 << 20
_AHEAD = 2
# Each of up to eight threads may be in a piece of its own.
_MOST_HELD = 8 + _AHEAD
_ALIGNMENT = 64


class _Piece:
    """A range of an array's elements on its way to the host."""

    def __init__(self, adapter: Any, array: Any, start: int, stop: int) -> None:
        self._adapter, self._array, self._range = adapter, array, (start, stop)
        self.unread: int = (stop - start) * array.itemsize
        self._lock = threading.Lock()
        self._copy: tuple[Any, int, Callable[[], object]] | None = None

    def begin(self) -> None:
        """Start the copy, unless another thread is at it."""
        if not self._lock.locked():
            self._begun()

    def address(self) -> int:
        """Wait for the bytes, which stay for as long as this object lives."""
        _, address, wait = self._begun()
        wait()
        return address

    def _begun(self) -> tuple[Any, int, Callable[[], object]]:
        with self._lock:
            if self._copy is None:
                device = self._adapter.device(self._array)
                # Pinning memory is slow, so torch keeps what it has pinned, and one size lets it reuse all of that.
                buffer, address = self._adapter.buffer(self.unread if device is None else PIECE, device)
                pairs = list(_staged(self._adapter.opaque(self._array), *self._range, buffer))
                self._copy = buffer, address, self._adapter.copy(pairs, device)
            return self._copy


class Outgoing:
    """Serves reads of arrays from any thread and in any order, and runs ahead of those that come in order."""

    def __init__(self) -> None:
        self._pieces: list[tuple[Any, Any, int, int]] = []
        self._lock = threading.Lock()
        self._held: dict[int, _Piece] = {}
        self._read = {-1}
        # The number of the last piece that was begun.
        self._front = -1

    def add(self, adapter: Any, array: Any) -> Callable[[int, tuple[int, int]], None]:
        """Return a function that fills a region with the array's bytes from an offset on, in row-major order."""
        first, count, most = len(self._pieces), math.prod(array.shape), max(1, PIECE // array.itemsize)
        self._pieces += [(adapter, array, start, min(count, start + most)) for start in range(0, count, most)]
        return functools.partial(self._fetch, range(first, len(self._pieces)), most * array.itemsize)

    def _fetch(self, numbers: range, piece_bytes: int, offset: int, out: tuple[int, int]) -> None:
        to, left = out
        while left:
            index, skipped = divmod(offset, piece_bytes)
            size = min(left, piece_bytes - skipped)
            wanted = self._claim(numbers[index], numbers)
            for piece in wanted:
                piece.begin()
            ctypes.memmove(to, wanted[0].address() + skipped, size)
            with self._lock:
                wanted[0].unread -= size
                if wanted[0].unread <= 0:
                    self._held.pop(numbers[index], None)
            to, offset, left = to + size, offset + size, left - size

    def _claim(self, number: int, of_array: range) -> list[_Piece]:
        """Return a piece, followed by those that should be begun now."""
        with self._lock:
            self._read.add(number)
            if number not in self._held:
                self._front = number
            # A rank reads only some of the tensors that all ranks have, so the next array is not always wanted.
            end = len(self._pieces) if of_array.start - 1 in self._read else of_array.stop
            ahead = range(max(self._front, number) + 1, min(number + _AHEAD + 1, end))
            self._front = ahead[-1] if ahead else self._front
            wanted = [self._held.setdefault(it, _Piece(*self._pieces[it])) for it in (number, *ahead)]
            while len(self._held) > _MOST_HELD:
                del self._held[next(iter(self._held))]
            return wanted


def fill(adapter: Any, device: Any, jobs: list[tuple[_native.Tensor, Any]]) -> None:
    """Overwrite arrays of one device with stored tensors. Each batch is read while the one before is being copied."""
    waits = []
    try:
        for size, batch in _batches(jobs):
            buffer, address = adapter.buffer(size if device is None else BATCH, device)
            whole, pairs = [], []
            for source, array, start, stop, at in batch:
                region = address + at, (stop - start) * array.itemsize
                if region[1] == source.size:
                    whole.append((source, region))
                else:
                    source.read_range(start * array.itemsize, region)
                for staged, live in _staged(adapter.opaque(array), start, stop, buffer[at:]):
                    # An expanded axis has one element behind it, and torch refuses to write that twice.
                    once = (*(slice(None if step else 1) for step in adapter.strides(live)), ...)
                    pairs.append((live[once], staged[once]))
            _native.Tensor.read_many(whole)
            waits.append(adapter.copy(pairs, device))
            if len(waits) > 1:
                waits.pop(0)()
    finally:
        for wait in waits:
            wait()


def _batches(jobs: list[tuple[_native.Tensor, Any]]) -> Iterator[tuple[int, list[Any]]]:
    """Yield the size of each batch, and its ranges of elements, each with its offset in the batch."""
    size, batch = 0, list[Any]()
    for source, array in jobs:
        count, most = source.size // array.itemsize, max(1, BATCH // array.itemsize)
        for start in range(0, count, most):
            stop, at = min(count, start + most), size + -size % _ALIGNMENT
            if batch and at + (stop - start) * array.itemsize > BATCH:
                yield size, batch
                at, batch = 0, []
            batch.append((source, array, start, stop, at))
            size = at + (stop - start) * array.itemsize
    yield size, batch


def _staged(array: Any, start: int, stop: int, buffer: Any) -> Iterator[tuple[Any, Any]]:
    """Cut a range of elements into blocks. Yield each one's place in the buffer, with its shape, and the block."""
    flat, at = buffer[: (stop - start) * array.itemsize].view(array.dtype), 0
    while start + at < stop:
        live = array[_block(tuple(array.shape), start + at, stop - start - at)]
        count = math.prod(live.shape)
        yield flat[at : at + count].reshape(live.shape), live
        at += count


def _block(shape: tuple[int, ...], start: int, most: int) -> tuple[Any, ...]:
    """Index the largest rectangular run of at most `most` elements that begins at element `start`."""
    index: list[int] = []
    for axis, length in enumerate(shape):
        row = math.prod(shape[axis + 1 :])
        first, start = divmod(start, row)
        if not start and row <= most:
            return (*index, slice(first, min(length, first + most // row)))
        index.append(first)
    return (...,)
