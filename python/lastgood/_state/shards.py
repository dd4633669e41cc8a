"""A DTensor as this rank's box of a larger tensor."""

import sys
from typing import Any, NamedTuple

from .. import _native
from . import kinds


class Shard(NamedTuple):
    local: Any
    offsets: list[int]

    def within(self, whole: _native.Tensor) -> _native.Tensor:
        return whole.part(self.offsets, self.local.shape)


def is_sharded(tensor: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: Any) -> Any:
    return tensor.detach().to_local()


def obstacle(tensor: Any) -> str | None:
    """Say what a DTensor is, if this rank's part of it is not one box of plain elements."""
    if any(placement.is_partial() for placement in tensor.placements) or _is_scattered(tensor):
        return f"a DTensor with the placements {tensor.placements}; redistribute it"
    if (dtype := kinds.dtype_name(tensor)) not in kinds.STORED_DTYPES:
        return f"a DTensor of {dtype}"
    inner = kinds.obstacle(local(tensor))
    return inner and f"a DTensor whose shard is {inner}"


def identity(tensor: Any) -> object:
    """Return a key that tied DTensors share, even on a rank whose shard is empty and so has no address."""
    shard = local(tensor)
    return shard.untyped_storage()._cdata, shard.storage_offset(), shard.stride(), tensor.dtype, tensor.shape


def shard_of(tensor: Any) -> Shard | None:
    """Return the box that this rank holds, as `torch.distributed.checkpoint` sees it; None outside its mesh."""
    if tensor.device_mesh.get_coordinate() is None:
        return None
    (chunk,) = tensor.__create_chunk_list__()
    shard = local(tensor)
    # An empty shard may have lost its axes, and may lie past the end.
    return Shard(shard, list(chunk.offsets)) if shard.numel() else None


def _is_scattered(tensor: Any) -> bool:
    """A strided placement can leave a rank several boxes, which torch's chunk list reports as one."""
    if not any(hasattr(placement, "split_factor") for placement in tensor.placements):
        return False
    boxes = getattr(sys.modules["torch.distributed.tensor._utils"], "compute_local_shape_and_chunks", None)
    return boxes is None or sum(map(all, boxes(tensor.shape, tensor.device_mesh, tensor.placements)[3])) > 1
