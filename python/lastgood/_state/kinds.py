"""Telling values apart without importing torch, and the names of dtypes and paths."""

import collections
import math
import pathlib
import sys
from typing import Any

import numpy as np

Node = Any
Path = tuple[Any, ...]

NUMPY_DTYPES = {
    name: np.dtype(name).newbyteorder("<")
    for name in (
        "bool",
        *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}
NUMPY_NAMES = {dtype: name for name, dtype in NUMPY_DTYPES.items()}
STORED_DTYPES = {*NUMPY_DTYPES, "bfloat16", "complex32"} | {
    f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
}
FACTORIES = {kind.__name__: kind for kind in (bool, int, float, complex, str, bytes, list, tuple, dict, set)}
PATHS = {kind.__name__: kind for kind in (pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)}
MAPPINGS = (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
GLOBAL_GENERATORS = ("lastgood.generators", None)
_MOST_BROADCAST_BYTES = 1 << 40


def loaded_torch() -> Any:
    """Return torch, or None if nothing has imported it."""
    return sys.modules.get("torch")


def is_torch(value: object, kind: str = "Tensor") -> bool:
    """Return whether `value` is of the torch class `kind`, such as "nn.Module"."""
    found = loaded_torch()
    if found is None:
        return False
    for part in kind.split("."):
        found = getattr(found, part)
    return isinstance(value, found)


def is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) or is_torch(value)


def is_mapping(value: object) -> bool:
    return isinstance(value, dict | collections.UserDict)


def is_custom_mapping(value: object) -> bool:
    """Return whether it is a dict of a class that only its owner can make."""
    return is_mapping(value) and type(value) not in MAPPINGS


def is_stateful(value: object) -> bool:
    # A dict whose items are its attributes may answer to any name, or raise `KeyError`.
    owner = type(value) if is_mapping(value) else value
    return not isinstance(value, type) and hasattr(owner, "state_dict") and hasattr(owner, "load_state_dict")


def dtype_name(tensor: Any) -> str:
    if isinstance(tensor, np.ndarray):
        return NUMPY_NAMES.get(tensor.dtype) or str(tensor.dtype)
    return str(tensor.dtype).removeprefix("torch.")


def obstacle(tensor: Any) -> str | None:
    """Say what a tensor or array is, if its elements are not simply bytes in memory, or are too many to store."""
    if isinstance(tensor, np.ndarray):
        if type(tensor) not in (np.ndarray, np.memmap):
            return f"a {type(tensor).__name__}, a subclass of ndarray"
        return "an array of Python objects or variable-width strings" if tensor.dtype.hasobject else excess(tensor)
    torch = loaded_torch()
    if type(tensor) is not torch.Tensor and type(tensor) is not torch.nn.Parameter:
        return f"a {type(tensor).__name__}, a subclass of Tensor"
    if tensor.is_meta:
        return "a meta tensor, which has no data"
    if tensor.is_quantized:
        return "a quantized tensor"
    if is_irregular(tensor):
        return "a sparse or nested tensor"
    if tensor.numel() and not tensor.data_ptr():
        return "a tensor whose storage was freed"
    return excess(tensor)


def is_irregular(tensor: Any) -> bool:
    """Return whether a torch tensor lacks one shape and its strides."""
    return tensor.layout is not loaded_torch().strided or bool(tensor.is_nested)


def excess(tensor: Any) -> str | None:
    """Say what a view is, if it repeats its memory to a size that would take hours to write, or fill the disk."""
    # Torch's `nbytes` wraps around.
    size = math.prod(tensor.shape) * tensor.itemsize
    if size <= _MOST_BROADCAST_BYTES:
        return None
    strides = tensor.strides if isinstance(tensor, np.ndarray) else [step * tensor.itemsize for step in tensor.stride()]
    span = tensor.itemsize + sum((length - 1) * abs(step) for length, step in zip(tensor.shape, strides, strict=True))
    if size <= span:
        return None
    return (
        f"a broadcast view of shape {list(tensor.shape)} that comes to {size / 2**40:,.1f} TiB, and the limit is "
        f"{_MOST_BROADCAST_BYTES >> 40} TiB. Store the array that it was made from"
    )


def identity(tensor: Any) -> object:
    """Return a key that tied tensors share. It holds for as long as the tensor lives."""
    if not tensor.nbytes:
        return id(tensor)
    if isinstance(tensor, np.ndarray):
        return tensor.ctypes.data, tensor.dtype, tensor.shape, tensor.strides
    view = tensor.stride(), tensor.is_conj(), tensor.is_neg()
    return tensor.data_ptr(), tensor.device, tensor.dtype, tensor.shape, view


def tensor_name(path: Path) -> str:
    return "/".join(map(_part, path)).encode(errors="backslashreplace").decode()


def where(path: Path) -> str:
    """Spell a path as the expression that reaches it."""
    return "state" + "".join(f"[{key!r}]" if isinstance(key, str) else f"[{_part(key)}]" for key in path)


def _part(key: object) -> str:
    try:
        return str(key)
    except ValueError:  # Python refuses to print integers of thousands of digits.
        return "..."
