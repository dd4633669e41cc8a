"""The adapter for DTensors. Each rank stores and restores its shard, a rectangular part of the whole tensor."""

import sys
import weakref
from typing import Any

from .. import dtypes, memory
from ..adapters import Stored
from ..encode import Encoder, torch_node
from ..nodes import Node, Path
from ..plan import Plan
from .torch import TorchTensors

# By mesh, and then by placements and shape. Torch takes long to work them out.
_known_offsets: weakref.WeakKeyDictionary[Any, dict[object, list[int]]] = weakref.WeakKeyDictionary()


class DTensors(TorchTensors):
    """Adapts `DTensor`. Its node is that of a plain tensor, so it comes back whole where there is no live one."""

    tags = ()

    def matches(self, value: Any) -> bool:
        return is_sharded(value)

    def obstacle(self, array: Any) -> str | None:
        if any(placement.is_partial() for placement in array.placements) or _is_scattered(array):
            return f"a DTensor with the placements {array.placements}; redistribute it"
        if (dtype := self.dtype_name(array)) not in dtypes.STORED:
            return f"a DTensor of {dtype}"
        inner = super().obstacle(local(array))
        return inner and f"a DTensor whose shard is {inner}"

    def dense_obstacle(self, array: Any) -> str | None:
        return super().obstacle(array)

    def identity(self, array: Any) -> object:
        # The address will not do, since an empty shard has none.
        shard = local(array)
        return shard.untyped_storage()._cdata, shard.storage_offset(), shard.stride(), array.dtype, array.shape

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        # Every rank must give it the same name, with or without a shard, so it is never treated as a tied tensor.
        name, dtype, whole = encoder.new_name(path), self.dtype_name(value), list(value.shape)
        if (offsets := _offsets(value)) is not None:
            encoder.add(name, shard := local(value), dtype, list(shard.shape), (whole, offsets))
        elif not value.numel():
            encoder.tensors.append((name, dtype, whole, (0, 0), None))
        return torch_node(("tensor", name))

    def read_into(self, live: Any, stored: Stored, plan: Plan) -> bool:
        first = plan.sources.setdefault(self.identity(live), stored)
        if (offsets := _offsets(live)) is None:
            return True
        part = stored.source.part(offsets, (shard := local(live)).shape)
        if first is not stored:
            # Tied shards are stored under each of their names.
            return memory.same_bytes(first.source.part(offsets, shard.shape), part)
        plan.decoder.reads.add(part, shard)
        return True


def is_sharded(tensor: Any) -> bool:
    # Before torch 2.5, that module lacks the class.
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def local(tensor: Any) -> Any:
    # `to_local` goes through torch's dispatch, which takes longer than copying a small shard.
    return tensor._local_tensor.detach()


def _offsets(tensor: Any) -> list[int] | None:
    """Return where this rank's shard begins, as `torch.distributed.checkpoint` sees it, or None if it has none."""
    if tensor.device_mesh.get_coordinate() is None or not tensor._local_tensor.numel():
        # An empty shard may have lost its axes, and may lie past the end.
        return None
    known = _known_offsets.setdefault(tensor.device_mesh, {})
    if (key := (tensor.placements, tensor.shape)) not in known:
        (chunk,) = tensor.__create_chunk_list__()
        known[key] = list(chunk.offsets)
    return known[key]


def _is_scattered(tensor: Any) -> bool:
    """Return whether a strided placement leaves this rank several chunks, which torch's list reports as one."""
    if not any(hasattr(placement, "split_factor") for placement in tensor.placements):
        return False
    chunks = getattr(sys.modules["torch.distributed.tensor._utils"], "compute_local_shape_and_chunks", None)
    return chunks is None or sum(map(all, chunks(tensor.shape, tensor.device_mesh, tensor.placements)[3])) > 1
