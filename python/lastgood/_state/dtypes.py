"""The names of dtypes, and the nodes for those that the store has no name for."""

import functools
from importlib import import_module
from typing import Any

import numpy as np

from .. import _native
from .nodes import Node

STORED = frozenset(_native.DTYPES)
# Only NumPy's own types count, since packages such as ml_dtypes add more names to it.
_OWN = {np.dtype(code).name for code in np.typecodes["All"]}
NUMPY_DTYPES = {name: np.dtype(name).newbyteorder("<") for name in STORED & _OWN}
NUMPY_NAMES = {dtype: name for name, dtype in NUMPY_DTYPES.items()}


def numpy_name(dtype: np.dtype[Any]) -> str:
    return NUMPY_NAMES.get(dtype) or str(dtype)


def of_ml_dtypes(name: str) -> np.dtype[Any]:
    """Return a type such as bfloat16, from the package that JAX takes it from."""
    kind = vars(import_module("ml_dtypes")).get(name)
    if not (isinstance(kind, type) and issubclass(kind, np.generic)):
        raise ValueError(f"ml_dtypes has no dtype {name!r}")
    return np.dtype(kind)


@functools.cache
def torch_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def describe(dtype: str, shape: Any) -> str:
    return f"{dtype} {list(shape)}"


def encode_numpy(dtype: np.dtype[Any]) -> Node:
    if dtype.subdtype:
        return [encode_numpy(dtype.subdtype[0]), list(dtype.subdtype[1])]
    if dtype.names is None or dtype.fields is None:
        if np.dtype(dtype.str) != dtype:
            raise TypeError(f"of the dtype {dtype}, which is not one of NumPy's own")
        # `long` and `long long` are distinct types that have the same `str`.
        return dtype.char if dtype.char in "qQ" and dtype.isnative else dtype.str
    fields: list[Any] = [(name, *dtype.fields[name], None) for name in dtype.names]
    layout = [[field[0], encode_numpy(field[1]), field[2], field[3] and str(field[3])] for field in fields]
    return [layout, dtype.itemsize, dtype.isalignedstruct]


def decode_numpy(node: Node) -> np.dtype[Any]:
    spec: Any = node
    if isinstance(node, list) and len(node) == 2:
        spec = decode_numpy(node[0]), tuple(node[1])
    elif isinstance(node, list):
        spec = {key: [field[i] for field in node[0]] for i, key in enumerate(("names", "formats", "offsets", "titles"))}
        spec.update(formats=[decode_numpy(inner) for inner in spec["formats"]], itemsize=node[1], aligned=node[2])
    dtype: np.dtype[Any] = np.dtype(spec)
    if dtype.hasobject:
        raise ValueError("stored bytes cannot be Python objects")
    return dtype


def decode_torch(name: str) -> Any:
    import torch

    # `getattr` would import a submodule of that name.
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"torch {torch.__version__} has no dtype {name!r}")
    return dtype
