"""Hands recorded tensors to the run in their order, and lets those on a GPU wait for one transfer of statistics."""

import itertools
from typing import Any, NamedTuple

from . import _native, _state, _summary
from ._frameworks import is_torch
from ._state import dtypes, memory, transfers

# A waiting tensor is copied on its device, since a hit may want its values after the model has overwritten them.
MOST_WAITING_BYTES = 256 << 20


class _Waiting(NamedTuple):
    step: int
    values: bool
    label: tuple[str, int, str]
    tensor: Any
    table: Any


class Recorder:
    def __init__(self, debugger: _native.Debugger) -> None:
        self._debugger = debugger
        self._waiting: list[_Waiting] = []
        self._bytes = 0

    def add(self, step: int, tensors: list[tuple[str, int, str, Any]], values: bool) -> None:
        """Record tensors, each given with its name, slot and operator. If one is refused, none is recorded."""
        hosted = [None if _stays_on_device(tensor) else _state.dense(tensor, name) for name, _, _, tensor in tensors]
        if not self._waiting and all(hosted):
            entries = [(*row[:3], *dense[0]) for row, dense in zip(tensors, hosted, strict=True) if dense]
            return self._debugger.record(step, entries, values)
        for (name, slot, op, tensor), dense in zip(tensors, hosted, strict=True):
            if dense:
                self.flush()
                self._debugger.record(step, [(name, slot, op, *dense[0])], values)
                continue
            self._bytes += tensor.nbytes
            waits = self._bytes <= MOST_WAITING_BYTES
            held = tensor.detach().clone() if waits else tensor
            self._waiting.append(_Waiting(step, values, (name, slot, op), held, _summary.begin(held)))
            if not waits:
                self.flush()

    def flush(self) -> None:
        """Record the tensors that wait."""
        waiting, self._waiting, self._bytes = self._waiting, [], 0
        if not waiting:
            return
        adapter = memory.strided_adapter(waiting[0].tensor)
        adapter.synchronize(tables := [it.table for it in waiting])
        fetched = zip(waiting, _summary.fetch(tables), strict=True)
        for (step, values), group in itertools.groupby(fetched, lambda pair: pair[0][:2]):
            entries: list[_native._Entry] = []
            for (_, _, label, tensor, _), table in group:
                fetch = transfers.Outgoing().add(adapter, tensor)
                data = (fetch, tensor.nbytes, *_summary.finish(table, tensor.numel()))
                entries.append((*label, dtypes.torch_name(tensor.dtype), list(tensor.shape), data))
            self._debugger.record(step, entries, values)


def _stays_on_device(tensor: Any) -> bool:
    if not is_torch(tensor) or not _is_remote(tensor) or memory.strided_adapter(tensor).dense_obstacle(tensor):
        return False
    return bool(tensor.numel()) and dtypes.torch_name(tensor.dtype) in dtypes.STORED


def _is_remote(tensor: Any) -> bool:
    return bool(tensor.is_cuda)
