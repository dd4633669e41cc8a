"""A checksum of samples, to tell whether a source gives the same ones again."""

import contextlib
import pickle
import zlib
from typing import Any

import numpy as np
import torch

# Of a large array, about this many elements count.
_ELEMENTS = 2048
_ARRAYS = torch.Tensor, np.ndarray, np.generic


def fingerprint(value: Any, before: int = 0) -> int:
    """Continue the checksum `before`. Pickle only walks the value here: nothing that it writes is kept or loaded."""
    sink = _Sink(before)
    pickler = _Pickler(sink, protocol=4)
    # Without its memo, equal values give equal bytes whether or not they are one object.
    pickler.fast = True
    # Of a sample that holds a cycle or an open file, say, the part before that counts.
    with contextlib.suppress(Exception):
        pickler.dump(_without_arrays(value))
    return sink.checksum


class _Sink:
    def __init__(self, checksum: int) -> None:
        self.checksum = checksum

    def write(self, data: Any) -> None:
        self.checksum = zlib.crc32(data, self.checksum)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _ARRAYS):
            return int, (_checksum(value),)
        # A class that is defined in a function has no name to pickle.
        return (int, ()) if isinstance(value, type) and value is not int else NotImplemented


def _without_arrays(value: Any) -> Any:
    """Replace the arrays in the usual containers, in a third of the time that the pickler takes for one."""
    if (kind := type(value)) is dict:
        return {key: _without_arrays(item) for key, item in value.items()}
    if kind is tuple or (kind is list and value and type(value[0]) not in (int, float, str)):
        return list(map(_without_arrays, value))
    return _checksum(value) if kind is torch.Tensor or kind is np.ndarray else value


def _checksum(array: Any) -> int:
    if type(array) is not np.ndarray and isinstance(array, torch.Tensor):
        try:
            array = array.numpy()
        except (TypeError, RuntimeError):
            array = array.detach().to_dense().to("cpu", torch.float32).numpy()
    if array.size > _ELEMENTS:
        array = array.reshape(-1)[:: array.size // _ELEMENTS | 1]
    return fingerprint(array.tolist()) if array.dtype.hasobject else zlib.crc32(array.tobytes())
