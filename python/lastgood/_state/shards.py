"""A DTensor as this rank's box of a larger tensor."""

import sys
from typing import Any, NamedTuple


class Shard(NamedTuple):
    local: Any
    offsets: list[int]


def is_sharded(tensor: Any) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def is_partial(tensor: Any) -> bool:
    return any(placement.is_partial() for placement in tensor.placements)


def shard_of(tensor: Any) -> Shard | None:
    """Return the box that this rank holds, as `torch.distributed.checkpoint` sees it; None outside its mesh."""
    if tensor.device_mesh.get_coordinate() is None:
        return None
    (chunk,) = tensor.__create_chunk_list__()
    local = tensor.detach().to_local()
    # An empty shard may have lost its axes, and may lie past the end.
    return Shard(local, list(chunk.offsets)) if local.numel() else None
