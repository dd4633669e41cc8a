"""A checksum of samples, to tell whether a source gives the same ones again."""

import contextlib
import pickle
import zlib
from typing import Any

import numpy as np
import torch

# Of a large array, about this many elements count.
_ELEMENTS = 2048


def fingerprint(value: Any, before: int = 0) -> int:
    """Continue the checksum `before`. Pickle only walks the value here: nothing that it writes is kept or loaded."""
    sink = _Sink(before)
    pickler = _Pickler(sink, protocol=4)
    # Without its memo, equal values give equal bytes whether or not they are one object.
    pickler.fast = True
    # Of a sample that holds a cycle or an open file, say, the part before that counts.
    with contextlib.suppress(Exception):
        pickler.dump(value)
    return sink.checksum


class _Sink:
    def __init__(self, checksum: int) -> None:
        self.checksum = checksum

    def write(self, data: Any) -> None:
        self.checksum = zlib.crc32(data, self.checksum)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            try:
                value = value.numpy()
            except (TypeError, RuntimeError):
                value = value.detach().to_dense().to("cpu", torch.float32).numpy()
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            part = value if value.size <= _ELEMENTS else value.reshape(-1)[:: value.size // _ELEMENTS | 1]
            return int, (zlib.crc32(part.tobytes()),)
        if isinstance(value, type) and value is not int:
            # A class that is defined in a function has no name to pickle.
            return int, (0,)
        return NotImplemented if not isinstance(value, np.generic) else (int, (zlib.crc32(value.tobytes()),))
