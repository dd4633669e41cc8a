"""Lets a run serve as the storage of `torch.distributed.checkpoint`."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed.checkpoint import storage
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    TensorProperties,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, SavePlan, SavePlanner
from torch.distributed.checkpoint.staging import AsyncStager
from torch.distributed.checkpoint.storage import WriteResult
from torch.futures import Future

from .. import _native
from .._arguments import whole
from .._errors import MismatchError, NotFoundError, UsageError
from .._run import PendingCommit, Run
from .._state import dtypes, memory
from .._state.adapters import Stored
from .._state.arrays.torch import TorchTensors
from .._state.decode import Decoder, decoding, top_level
from .._state.objects.generators import set_global


class _RunStorage:
    """What the writer and the reader have in common: there is no path, and no plan of their own."""

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        """Refuse a `checkpoint_id`, since the run and the step say which checkpoint is meant."""
        if checkpoint_id is not None:
            raise UsageError("give no checkpoint_id; the run and the step say which checkpoint is meant")

    def prepare_local_plan(self, plan: Any) -> Any:
        """Return the plan as it is."""
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        """Return the plans as they are."""
        return plans

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        """Return False, since no path stands for a run's checkpoint."""
        return False


class StorageWriter(_RunStorage, storage.StorageWriter, AsyncStager):
    """Makes `dcp.save(state, storage_writer=...)` commit `state` to `run` as the checkpoint of `step`.

    It works with the default planner, and stores typed values where that would store pickles.
    Under `dcp.async_save` it commits as `Run.commit_async` does.
    """

    _synchronize_after_execute = False

    def __init__(self, run: Run, step: int) -> None:
        self._run, self._step = run, whole(step, "a step")
        self._thread = threading.current_thread()
        self._pending: PendingCommit | None = None

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any]:
        """Start the commit of `dcp.async_save` while the random generators are still those of the step."""
        self._pending = self._run.commit_async(self._step, _nested(_flattened(state_dict)))
        return {}

    def synchronize_staging(self) -> None:
        """Do nothing, since `stage` returns once the state is copied."""

    def close(self) -> None:
        """Do nothing, since the run owns the copy."""

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since the run is open already."""

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> Future[list[WriteResult]]:
        """Commit the state. The run itself finds what the ranks have in common, so the plan is not needed."""
        planner = _check_planner(planner, DefaultSavePlanner)
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.wait()
        elif threading.current_thread() is self._thread:
            self._run.commit(self._step, _nested(planner))
        else:
            raise UsageError("on another thread, a commit would hold a later step's generators; give no async_stager")
        return _done([])

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        """Do nothing, since the commit became durable once every rank had written."""


class StorageReader(_RunStorage, storage.StorageReader):
    """Makes `dcp.load(state, storage_reader=...)` fill `state` from a checkpoint of `run`, on any number of ranks.

    With `resume=True`, making it is collective, and it rewinds the run and restores the random generators
    as `Run.resume` does. `step` is then 0 for a new run, in which case there is nothing to load.
    """

    def __init__(self, run: Run, step: int | str | None = None, *, resume: bool = False) -> None:
        self._decoder: _MetaDecoder | None = None
        self._flat: dict[str, Any] = {}
        self._generators: Any = None
        if resume:
            done = run._native.resume(step, self._read_structure)
            run._progress.resumed(done, {})
            run._warn()
        else:
            self._read_structure(checkpoint := run._native.load(step, None, run.rank))
            done, self._generators = checkpoint.step, None
        self._step = done or 0

    @property
    def step(self) -> int:
        """The step of the checkpoint."""
        return self._step

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        """Describe each tensor as one chunk, since the run reads any rectangular part of it."""
        if self._decoder is None:
            raise NotFoundError("the run has no checkpoint to load; call dcp.load only if reader.step is not 0")
        return Metadata({name: _describe(value) for name, value in self._flat.items()})

    def set_up_storage_reader(self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since the checkpoint is chosen already."""

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> Future[None]:
        """Read this rank's shards and values."""
        planner = _check_planner(planner, DefaultLoadPlanner)
        assert self._decoder is not None
        for item in plan.items:
            value = self._flat[item.storage_index.fqn]
            if item.type is LoadItemType.BYTE_IO:
                _put(planner.original_state_dict, planner.mappings[item.dest_index.fqn], value)
                continue
            target, stored = planner.resolve_tensor(item).detach(), self._decoder.placeholders[id(value)][1]
            if target.dtype != value.dtype:
                raise MismatchError(f"{item.dest_index.fqn} is {target.dtype} here, {value.dtype} in the checkpoint")
            reads = memory.Reads()
            reads.add(stored.source.part(list(item.storage_offsets), list(item.lengths)), target)
            reads.run()
            planner.commit_tensor(item, target)
        if self._generators:
            set_global(self._generators)
        return _done(None)

    def _read_structure(self, checkpoint: _native.Checkpoint) -> None:
        self._decoder = decoder = _MetaDecoder(checkpoint)
        with decoding(checkpoint):
            nodes, generators = top_level(checkpoint, decoder)
            state = {key: decoder.value(node) for key, node in nodes.items()}
            self._generators = decoder.value(generators) if checkpoint.is_own else None
        decoder.reads.run()
        # The planner's own flattening gives the names that it will ask for.
        self._flat = _flattened(state).state_dict


class _MetaDecoder(Decoder):
    """Makes a state with a meta tensor in the place of each torch tensor."""

    def __init__(self, checkpoint: _native.Checkpoint) -> None:
        super().__init__(checkpoint)
        self.placeholders: dict[int, tuple[torch.Tensor, Stored]] = {}

    def array(self, stored: Stored) -> Any:
        if not isinstance(stored.adapter, TorchTensors):
            return super().array(stored)
        tensor = torch.empty(stored.shape, dtype=dtypes.decode_torch(stored.dtype), device="meta")
        self.placeholders[id(tensor)] = tensor, stored
        return tensor


def _describe(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return BytesStorageMetadata()
    whole_chunk = ChunkStorageMetadata(torch.Size([0] * value.ndim), value.shape)
    return TensorStorageMetadata(TensorProperties(value.dtype), value.shape, [whole_chunk])


def _check_planner(planner: Any, kind: type) -> Any:
    flattens = isinstance(planner, kind) and getattr(planner, "flatten_state_dict", False)
    if not flattens:
        raise UsageError(f"a run needs the planner to be a {kind.__name__} with flatten_state_dict=True")
    return planner


def _flattened(state: dict[str, Any]) -> DefaultSavePlanner:
    planner = DefaultSavePlanner()
    planner.set_up_planner(state)
    return planner


def _nested(planner: Any) -> dict[Any, Any]:
    state: dict[Any, Any] = {}
    for name, value in planner.state_dict.items():
        _put(state, planner.mappings[name], value)
    return state


def _put(container: Any, path: tuple[Any, ...], value: Any) -> None:
    """Set an item of nested containers by a planner's path, in which a number is an index into a list."""
    for key, next_key in zip(path, (*path[1:], None), strict=True):
        if isinstance(container, Mapping):
            # The planner has turned every key into text.
            key = key if key in container else next((old for old in container if str(old) == key), key)
            held = container.get(key)
        else:
            container += [None] * (key + 1 - len(container))
            held = container[key]
        if next_key is None or held is None:
            held = value if next_key is None else [] if isinstance(next_key, int) else {}
            container[key] = held
        container = held


def _done(result: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(result)
    return future
