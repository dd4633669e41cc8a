"""Moves an array's bytes: by address where they are contiguous in host memory, and otherwise piece by piece."""

import ctypes
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .. import _native
from . import collector
from .adapters import ArrayAdapter, Stored, array_adapter

PIECE = 4 << 20
_MOST_BROADCAST_BYTES = 1 << 40


class StridedArrays(ArrayAdapter):
    """Adapts a library whose arrays are mutable views of memory, which are stored and restored where they lie."""

    def identity(self, array: Any) -> object:
        """Return a key that is equal for tied arrays, for as long as they live."""
        raise NotImplementedError

    def empty(self, stored: Stored, device: str = "cpu") -> Any:
        raise NotImplementedError

    def strides(self, array: Any) -> tuple[int, ...]:
        """Return the step of each axis, in bytes."""
        raise NotImplementedError

    def region(self, array: Any) -> tuple[int, int] | None:
        """Return the address and size of the array's bytes, or None unless they are contiguous in host memory."""
        raise NotImplementedError

    def opaque(self, array: Any) -> Any:
        """Return a view whose elements are copied bit for bit, even if their dtype has no kernels."""
        raise NotImplementedError

    def staging(self, like: Any, count: int) -> AbstractContextManager[tuple[Any, int]]:
        """Lend a flat host buffer of at least `count` elements of the same dtype, together with its address."""
        raise NotImplementedError

    def copy(self, to: Any, source: Any) -> None:
        raise NotImplementedError

    def synchronize(self, arrays: list[Any], writing: bool = False) -> None:
        """Make the arrays' memory safe for other threads to read, or to overwrite."""

    def build(self, stored: Stored, decoder: Any) -> Any:
        if stored.name not in decoder.made:
            decoder.made[stored.name] = self.empty(stored, decoder.device)
            decoder.reads.add(stored.source, decoder.made[stored.name])
        return decoder.made[stored.name]

    def read_into(self, live: Any, stored: Stored, plan: Any) -> bool:
        first: Stored = plan.sources.setdefault(self.identity(live), stored)
        if first is stored:
            plan.decoder.reads.add(stored.source, live)
            if stored.adapter is self:
                plan.decoder.made.setdefault(stored.name, live)
        return first.name == stored.name

    def excess(self, array: Any) -> str | None:
        """Describe a view that repeats its memory to a size that would take hours to write, or fill the disk."""
        # Torch's `nbytes` wraps around.
        size = math.prod(array.shape) * array.itemsize
        if size <= _MOST_BROADCAST_BYTES:
            return None
        axes = zip(array.shape, self.strides(array), strict=True)
        if size <= array.itemsize + sum((length - 1) * abs(step) for length, step in axes):
            return None
        return (
            f"a broadcast view of shape {list(array.shape)} that comes to {size / 2**40:,.1f} TiB, and the limit is "
            f"{_MOST_BROADCAST_BYTES >> 40} TiB. Store the array that it was made from"
        )


def strided_adapter(array: Any) -> StridedArrays:
    adapter = array_adapter(array)
    assert isinstance(adapter, StridedArrays)
    return adapter


class Pieces:
    """Copies the bytes of a strided or device array, in row-major order, through a small staging buffer."""

    def __init__(self, array: Any) -> None:
        self._adapter = strided_adapter(array)
        self._item: int = array.itemsize
        self._array = self._adapter.opaque(array)

    def fetch(self, offset: int, out: tuple[int, int]) -> None:
        """Fill a region with the bytes from `offset` on."""
        end = offset + out[1]
        for live, staged, address, at in self._stage(offset // self._item, -(-end // self._item)):
            self._adapter.copy(staged, live)
            low, high = max(at, offset), min(at + staged.nbytes, end)
            ctypes.memmove(out[0] + low - offset, address + low - at, high - low)

    def fill(self, source: _native.Tensor) -> None:
        """Overwrite the array with a stored tensor of the same size."""
        for live, staged, address, at in self._stage(0, source.size // self._item):
            source.read_range(at, (address, staged.nbytes))
            # An expanded axis has one element behind it, and torch refuses to write that twice.
            once = tuple(slice(None if step else 1) for step in self._adapter.strides(live))
            self._adapter.copy(live[(*once, ...)], staged[(*once, ...)])

    def _stage(self, start: int, stop: int) -> Iterator[tuple[Any, Any, int, int]]:
        """Yield each block of a range of elements, a buffer of its shape, the buffer's address and the offset."""
        most = max(1, PIECE // self._item)
        with self._adapter.staging(self._array, min(most, stop - start)) as (buffer, address):
            while start < stop:
                live = self._array[_block(tuple(self._array.shape), start, min(most, stop - start))]
                count = math.prod(live.shape)
                yield live, buffer[:count].reshape(live.shape), address, start * self._item
                start += count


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


class Reads:
    """Collects reads of stored tensors into arrays, and then runs them together."""

    def __init__(self) -> None:
        self._jobs: dict[StridedArrays, list[tuple[_native.Tensor, Any]]] = defaultdict(list)

    def add(self, source: _native.Tensor, array: Any) -> None:
        if source.size != array.nbytes:
            raise ValueError(f"{source.size} stored bytes do not make a tensor of shape {tuple(array.shape)}")
        if source.size:
            self._jobs[strided_adapter(array)].append((source, array))

    def run(self) -> None:
        rounds, in_pieces = self._sort()
        for jobs in rounds:
            _native.Tensor.read_many(jobs)
        for source, array in in_pieces:
            Pieces(array).fill(source)

    @collector.paused()
    def _sort(self) -> tuple[list[list[Any]], list[tuple[_native.Tensor, Any]]]:
        """Return the reads by address, and the others. Views of one buffer may overlap, but not within a round."""
        waiting, rounds, in_pieces = [], [], []
        for adapter, jobs in self._jobs.items():
            adapter.synchronize([array for _, array in jobs], writing=True)
            for source, array in jobs:
                if region := adapter.region(array):
                    waiting.append((source, region))
                else:
                    in_pieces.append((source, array))
        waiting.sort(key=lambda job: job[1][0])
        while waiting:
            now, later, end = [], [], 0
            for job in waiting:
                if job[1][0] < end:
                    later.append(job)
                else:
                    now.append(job)
                    end = sum(job[1])
            rounds.append(now)
            waiting = later
        return rounds, in_pieces


def same_bytes(a: _native.Tensor, b: _native.Tensor) -> bool:
    """Return whether two stored tensors of the same size have the same bytes."""
    for offset in range(0, a.size, PIECE):
        pair = np.empty((2, min(PIECE, a.size - offset)), np.uint8)
        for source, row in zip((a, b), pair, strict=True):
            source.read_range(offset, (row.ctypes.data, row.nbytes))
        if not np.array_equal(pair[0], pair[1]):
            return False
    return True
