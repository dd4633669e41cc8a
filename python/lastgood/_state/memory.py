"""Arrays that are mutable views of memory, and the reads that fill them."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _native
from . import collector, transfers
from .adapters import ArrayAdapter, Stored, array_adapter

_COMPARED_BYTES = 4 << 20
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

    def device(self, array: Any) -> Any:
        """Return the accelerator that holds the array, or None for the host."""
        return None

    def buffer(self, size: int, device: Any) -> tuple[Any, int]:
        """Return a flat array of bytes in host memory that suits copies to and from `device`, and its address."""
        raise NotImplementedError

    def copy(self, pairs: list[tuple[Any, Any]], device: Any) -> Callable[[], object]:
        """Begin to overwrite the first array of each pair with the second, and return the wait for the end."""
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
        for (adapter, device), jobs in in_pieces.items():
            transfers.fill(adapter, device, jobs)

    @collector.paused()
    def _sort(self) -> tuple[list[list[Any]], dict[tuple[StridedArrays, Any], list[Any]]]:
        """Return the reads by address, and the others. Views of one buffer may overlap, but not within a round."""
        waiting, rounds, in_pieces = [], [], defaultdict(list)
        for adapter, jobs in self._jobs.items():
            adapter.synchronize([array for _, array in jobs], writing=True)
            for source, array in jobs:
                if region := adapter.region(array):
                    waiting.append((source, region))
                else:
                    in_pieces[adapter, adapter.device(array)].append((source, array))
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
    for offset in range(0, a.size, _COMPARED_BYTES):
        pair = np.empty((2, min(_COMPARED_BYTES, a.size - offset)), np.uint8)
        for source, row in zip((a, b), pair, strict=True):
            source.read_range(offset, (row.ctypes.data, row.nbytes))
        if not np.array_equal(pair[0], pair[1]):
            return False
    return True
