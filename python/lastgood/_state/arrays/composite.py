"""The adapter for tensors that are made of plain ones: sparse tensors, and subclasses with `__tensor_flatten__`."""

import contextlib
from typing import Any

from ..._errors import UnsupportedValueError
from ..._frameworks import is_torch, loaded_torch, require
from .. import dtypes
from ..adapters import Adapter
from ..decode import Decoder
from ..encode import Encoder, composite_node
from ..nodes import Node, Path, tag_of
from ..plan import Plan
from . import dtensor

_ROWS, _COLUMNS = ("crow_indices", "col_indices", "values"), ("ccol_indices", "row_indices", "values")
_SPARSE = {
    "sparse_coo": ("_indices", "_values"),
    "sparse_csr": _ROWS,
    "sparse_bsr": _ROWS,
    "sparse_csc": _COLUMNS,
    "sparse_bsc": _COLUMNS,
}


class CompositeTensors(Adapter):
    """A node has the parts by name, the kind, the shape, and what else it takes to join the parts again."""

    tags = ("torch.composite",)
    in_place = takes_arrays = True

    def matches(self, value: Any) -> bool:
        if not is_torch(value) or value.is_nested or value.is_meta or dtensor.is_sharded(value):
            return False
        return hasattr(value, "__tensor_flatten__") or dtypes.torch_name(value.layout) in _SPARSE

    def has_tensors(self, value: Any, seen: set[int]) -> bool:
        return True

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        details: Node = None
        if hasattr(value, "__tensor_flatten__"):
            names, context = value.__tensor_flatten__()
            parts = {name: getattr(value, name) for name in names}
            # Without it, the tensor can still be restored in place.
            with contextlib.suppress(UnsupportedValueError):
                if not (trial := Encoder()).node(context, path) or not trial.tensors:
                    details = encoder.node([context, list(value.stride())], path)
        else:
            parts = {name: getattr(value.detach(), name)() for name in _SPARSE[_kind(value)]}
            details = value.is_sparse and value.is_coalesced()
        return composite_node(encoder.pairs(parts, path), _kind(value), list(value.shape), details)

    def decode(self, node: Node, decoder: Decoder) -> Any:
        torch = require("torch", "a sparse tensor or a subclass of Tensor")
        (_, kind, shape, _), parts, details = node[1], decoder.now(node[1][0]), decoder.now(node[1][3])
        if kind == "sparse_coo":
            return torch.sparse_coo_tensor(*parts.values(), size=shape, is_coalesced=details, check_invariants=True)
        if kind in _SPARSE:
            layout = getattr(torch, kind)
            return torch.sparse_compressed_tensor(*parts.values(), size=shape, layout=layout, check_invariants=True)
        # Only a class that this process has defined by itself is used.
        classes = torch.Tensor.__subclasses__()
        for known in classes:
            classes += known.__subclasses__()
            if details and _name(known) == kind and hasattr(known, "__tensor_unflatten__"):
                return known.__tensor_unflatten__(parts, details[0], torch.Size(shape), tuple(details[1]))
        decoder.simplified.add(f"a {kind} was restored as a dict of its parts, since its class is not at hand")
        return parts

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        here = [_kind(live), list(live.shape)]
        if tag_of(node) not in self.tags or list(node[1][1:3]) != here:
            return plan.mismatch(path, f"a {here[0]} of shape {here[1]} here, but not in the checkpoint")
        if hasattr(live, "__tensor_flatten__"):
            parts = {name: getattr(live, name) for name in live.__tensor_flatten__()[0]}
            plan.entries(parts, dict(plan.decoder.children(node[1][0]) or {}), path)
            return live
        value = self.decode(node, plan.decoder)
        if not live.is_sparse:
            # Torch copies a compressed tensor only into one with as many entries.
            plan.defer(path, lambda: live.resize_as_sparse_(value))
        plan.defer(path, loaded_torch().no_grad()(lambda: live.copy_(value)))
        return live


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _kind(tensor: Any) -> str:
    return _name(type(tensor)) if hasattr(tensor, "__tensor_flatten__") else dtypes.torch_name(tensor.layout)
