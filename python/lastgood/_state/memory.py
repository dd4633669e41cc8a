"""Moving a tensor's bytes: by address where they are contiguous in host memory, else piece by piece."""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import _native
from .kinds import loaded_torch

PIECE = 4 << 20
_KEPT_PINNED = 4
_pinned: list[Any] = []
_pinned_lock = threading.Lock()


def region(tensor: Any) -> tuple[int, int] | None:
    """Return the address and size of a tensor's bytes, if they can be used as they lie."""
    if not tensor.nbytes:
        return 0, 0
    if isinstance(tensor, np.ndarray):
        return (tensor.ctypes.data, tensor.nbytes) if tensor.flags.c_contiguous else None
    if tensor.is_cpu and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        return tensor.data_ptr(), tensor.nbytes
    return None


def synchronize(devices: set[Any]) -> None:
    """Wait for every stream: pieces are copied by other threads, which do not share the caller's."""
    for device in devices:
        if device.type == "cuda":
            loaded_torch().cuda.synchronize(device)


class Pieces:
    """The bytes of a strided or device tensor, in row-major order, through a small staging buffer."""

    def __init__(self, tensor: Any) -> None:
        self._numpy = isinstance(tensor, np.ndarray)
        self._item: int = tensor.itemsize
        # Copying as opaque elements keeps every bit, and works for dtypes that have no kernels.
        if self._numpy:
            self._tensor = tensor.view(f"V{self._item}")
        elif tensor.is_conj() or tensor.is_neg() or self._item > 8:
            self._tensor = tensor.detach()
        else:
            self._tensor = tensor.detach().view(getattr(loaded_torch(), f"int{8 * self._item}"))

    def fetch(self, offset: int, out: tuple[int, int]) -> None:
        """Fill a region with the bytes from `offset` on."""
        end = offset + out[1]
        for live, staged, address, at in self._stage(offset // self._item, -(-end // self._item)):
            self._copy(staged, live)
            low, high = max(at, offset), min(at + staged.nbytes, end)
            ctypes.memmove(out[0] + low - offset, address + low - at, high - low)

    def fill(self, source: _native.Tensor) -> None:
        """Overwrite the tensor with a stored one of the same size."""
        for live, staged, address, at in self._stage(0, source.size // self._item):
            source.read_range(at, (address, staged.nbytes))
            # An expanded axis has one element behind it, and torch refuses to write that twice.
            once = tuple(slice(None if step else 1) for step in (live.strides if self._numpy else live.stride()))
            self._copy(live[(*once, ...)], staged[(*once, ...)])

    def _copy(self, to: Any, source: Any) -> None:
        if self._numpy:
            np.copyto(to, source)
        else:
            with loaded_torch().inference_mode():
                to.copy_(source)

    def _stage(self, start: int, stop: int) -> Iterator[tuple[Any, Any, int, int]]:
        """Yield each block of a range of elements, a buffer of its shape, the buffer's address and the offset."""
        most = max(1, PIECE // self._item)
        with self._buffer(min(most, stop - start)) as buffer:
            address = buffer.ctypes.data if self._numpy else buffer.data_ptr()
            while start < stop:
                live = self._tensor[_block(tuple(self._tensor.shape), start, min(most, stop - start))]
                count = math.prod(live.shape)
                yield live, buffer[:count].reshape(live.shape), address, start * self._item
                start += count

    @contextmanager
    def _buffer(self, count: int) -> Iterator[Any]:
        torch, dtype = loaded_torch(), self._tensor.dtype
        if self._numpy:
            yield np.empty(count, dtype)
        elif not self._tensor.is_cuda:
            yield torch.empty(count, dtype=dtype, device="cpu")
        else:
            with _pinned_lock:
                buffer = _pinned.pop() if _pinned else None
            if buffer is None:
                buffer = torch.empty(PIECE, dtype=torch.uint8, device="cpu", pin_memory=True)
            yield buffer.view(dtype)
            with _pinned_lock:
                if len(_pinned) < _KEPT_PINNED:
                    _pinned.append(buffer)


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
    """Reads that are planned first, and then made together."""

    def __init__(self) -> None:
        self._jobs: list[tuple[_native.Tensor, Any]] = []

    def add(self, source: _native.Tensor, tensor: Any) -> None:
        if source.size != tensor.nbytes:
            raise ValueError(f"{source.size} stored bytes do not make a tensor of shape {tuple(tensor.shape)}")
        if source.size:
            self._jobs.append((source, tensor))

    def run(self) -> None:
        tensors = [tensor for _, tensor in self._jobs if not isinstance(tensor, np.ndarray)]
        synchronize({tensor.device for tensor in tensors})
        for tensor in tensors:
            if not tensor.is_inference():
                loaded_torch().autograd.graph.increment_version(tensor)
        placed = [(source, tensor, region(tensor)) for source, tensor in self._jobs]
        waiting = [(source, place) for source, _, place in placed if place]
        # Views of one buffer may overlap, and one call's regions may not.
        while waiting:
            now, later, end = [], [], 0
            for job in sorted(waiting, key=lambda job: job[1]):
                if job[1][0] < end:
                    later.append(job)
                else:
                    now.append(job)
                    end = sum(job[1])
            _native.Tensor.read_many(now)
            waiting = later
        for source, tensor, place in placed:
            if not place:
                Pieces(tensor).fill(source)


def same_bytes(a: _native.Tensor, b: _native.Tensor) -> bool:
    """Compare two stored tensors of one size."""
    for offset in range(0, a.size, PIECE):
        pair = np.empty((2, min(PIECE, a.size - offset)), np.uint8)
        for source, row in zip((a, b), pair, strict=True):
            source.read_range(offset, (row.ctypes.data, row.nbytes))
        if not np.array_equal(pair[0], pair[1]):
            return False
    return True
