"""What all kinds of media share."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._errors import UnsupportedValueError
from .._frameworks import is_torch, loaded_torch


class Stored(NamedTuple):
    """A value as the run takes it. With a `shape`, its bytes are pixels that the run encodes."""

    media_type: str
    caption: str
    data: bytes
    shape: tuple[int, ...] | None = None


class Media:
    """A value is copied when it is made, so its source may change afterwards."""

    _stored: Stored

    def __repr__(self) -> str:
        return f"<lastgood.{type(self).__name__} of {len(self._stored.data)} bytes>"


def numbers(data: Any, what: str, most: float = math.inf) -> NDArray[Any]:
    """Return a tensor, an array or nested lists as an array of real numbers, if it has from 1 to `most` of them."""
    try:
        if is_torch(data):
            check_size(data.numel(), what, most)
            data = data.detach().cpu()
            data = (data.float() if data.is_floating_point() and data.dtype != loaded_torch().float64 else data).numpy()
        array = np.asarray(data)
        # NumPy does not know bfloat16 and the like for numbers.
        array = array.astype(np.float32) if "float" in array.dtype.name and array.itemsize < 4 else array
    except UnsupportedValueError:
        raise
    except (NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        raise UnsupportedValueError(f"cannot make {what} of this {type(data).__name__}: {error}") from None
    if array.dtype.kind not in "biuf" or not array.size:
        raise UnsupportedValueError(f"{what} needs real numbers, and this {type(data).__name__} has none")
    check_size(array.size, what, most)
    return array


def check_size(size: int, what: str, most: float = _native.Media.MAX_BYTES) -> None:
    if size > most:
        raise UnsupportedValueError(f"{what} is limited to {most:,} values, and this has {size:,}; log a smaller one")


def text_of(value: object) -> str:
    """Return text that UTF-8 can hold."""
    return "" if value is None else str(value).encode(errors="backslashreplace").decode()
