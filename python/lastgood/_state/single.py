"""Converts one array at a time, outside any state, for sessions and for recording."""

from typing import Any

import numpy as np

from .. import _native
from .._errors import UnavailableError, UnsupportedValueError
from . import dtypes, memory, transfers
from .adapters import array_adapter, stored_of


def dense(tensor: Any, label: str) -> tuple[tuple[str, list[int], tuple[int, int]], Any]:
    """Return a tensor's dtype, shape and contiguous little-endian bytes, and the owner of those bytes."""
    if isinstance(tensor, np.generic):
        tensor = np.asarray(tensor)
    library = array_adapter(tensor)
    if obstacle := library.dense_obstacle(tensor) if library else f"a {type(tensor).__name__}, not an array":
        raise UnsupportedValueError(f"cannot store {label!r}: it is {obstacle}")
    try:
        owner = tensor if isinstance(library, memory.StridedArrays) else np.asarray(tensor)
        if isinstance(owner, np.ndarray):
            owner = owner.astype(owner.dtype.newbyteorder("<"), copy=False)
        adapter = memory.strided_adapter(owner)
        if (dtype := adapter.dtype_name(owner)) not in dtypes.STORED:
            raise UnsupportedValueError(f"cannot store {label!r}: a variable cannot have the dtype {dtype}")
        if (region := adapter.region(owner) if owner.nbytes else (0, 0)) is None:
            adapter.synchronize([owner])
            fetch, owner = transfers.Outgoing().add(adapter, owner), np.empty(owner.nbytes, np.uint8)
            fetch(0, region := (owner.ctypes.data, owner.nbytes))
    except MemoryError as error:
        raise UnavailableError(f"cannot store {label!r}: no memory for a copy of its {tensor.nbytes} bytes") from error
    return (dtype, list(tensor.shape), region), owner


def read_tensor(tensor: _native.Tensor, *, as_torch: bool) -> Any:
    """Read into a new NumPy array, or into a torch tensor if that is asked for or NumPy lacks the dtype."""
    stored = stored_of(("torch", ("tensor", "")) if as_torch else ("tensor", ""), {"": tensor})
    assert stored and isinstance(stored.adapter, memory.StridedArrays)
    try:
        out = stored.adapter.empty(stored)
    except (ImportError, ValueError) as error:
        raise UnsupportedValueError(f"reading this {tensor.dtype} tensor needs torch: {error}") from error
    reads = memory.Reads()
    reads.add(tensor, out)
    reads.run()
    return out
