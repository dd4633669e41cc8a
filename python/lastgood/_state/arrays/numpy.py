"""The adapter for NumPy's arrays."""

from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from ... import _native
from .. import dtypes
from ..adapters import Stored
from ..encode import Encoder, numpy_node
from ..memory import StridedArrays
from ..nodes import Node, Path
from ..plan import Plan


class NumpyArrays(StridedArrays):
    """Adapts `ndarray`. The details of a stored array are its NumPy dtype."""

    tags = ("tensor", "numpy.array")

    def matches(self, value: Any) -> bool:
        return isinstance(value, np.ndarray)

    def dtype_name(self, array: Any) -> str:
        return dtypes.numpy_name(array.dtype)

    def obstacle(self, array: Any) -> str | None:
        if type(array) not in (np.ndarray, np.memmap):
            return f"a {type(array).__name__}, a subclass of ndarray"
        return "an array of Python objects or variable-width strings" if array.dtype.hasobject else self.excess(array)

    def identity(self, array: Any) -> object:
        return (array.ctypes.data, array.dtype, array.shape, array.strides) if array.nbytes else id(array)

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        known = dtypes.NUMPY_NAMES.get(value.dtype)
        reference = encoder.tensor(value, known, path)
        return reference if known else numpy_node(reference, value, path)

    def stored(self, node: Node, sources: Mapping[str, _native.Tensor]) -> Stored | None:
        if node[0] == "tensor":
            source = sources[node[1]]
            dtype = dtypes.NUMPY_DTYPES.get(source.dtype)
            if dtype is None and not find_spec("torch") and find_spec("ml_dtypes"):
                dtype = dtypes.of_ml_dtypes(source.dtype)
            return None if dtype is None else Stored(self, node[1], source, source.dtype, tuple(source.shape), dtype)
        (_, name), spec, shape = node[1]
        dtype = dtypes.decode_numpy(spec)
        return Stored(self, name, sources[name], dtypes.numpy_name(dtype), tuple(shape), dtype)

    def read_into(self, live: Any, stored: Stored, plan: Plan) -> bool:
        return bool(live.flags.writeable) and super().read_into(live, stored, plan)

    def empty(self, stored: Stored, device: str = "cpu") -> Any:
        return np.ndarray(stored.shape, stored.details)

    def strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.strides)

    def region(self, array: Any) -> tuple[int, int] | None:
        return (array.ctypes.data, array.nbytes) if array.flags.c_contiguous else None

    def opaque(self, array: Any) -> Any:
        return array.view(f"V{array.itemsize}")

    def buffer(self, size: int, device: Any) -> tuple[Any, int]:
        buffer = np.empty(size, np.uint8)
        return buffer, buffer.ctypes.data

    def copy(self, pairs: list[tuple[Any, Any]], device: Any) -> Callable[[], object]:
        for to, source in pairs:
            np.copyto(to, source)
        return lambda: None
