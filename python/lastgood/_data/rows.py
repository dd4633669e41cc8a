"""Converts the rows that Rust returns into NumPy arrays and SciPy matrices."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._frameworks import require

ENTRY = np.dtype([("index", "<u4"), ("value", "<f4")])


class Rows(NamedTuple):
    """A page or a batch. A field that the data set lacks is None. Label lists are a list of arrays.

    It is a tuple, so that frameworks move it to a device as they do any batch. It will always have these five fields.
    """

    features: Any
    labels: Any
    weights: Any
    base_margins: Any
    qids: Any


def sparse() -> Any:
    """Import `scipy.sparse`."""
    return require("scipy.sparse", "a sparse matrix")


def info_of(info: "_native._Info") -> Rows:
    """Convert everything but the features."""
    labels: Any = _column(info[0], np.float32)
    if info[1]:
        ends = np.frombuffer(info[1], np.int64)
        labels = np.split(np.frombuffer(info[0], np.float32), ends[:-1])
    return Rows(None, labels, _column(info[2], np.float32), _column(info[3], np.float32), _column(info[4], np.uint64))


def rows_of(page: "_native._Page", columns: int, dense: bool = False) -> Rows:
    """Convert a page whose indices are all below `columns`."""
    offsets, entries = np.frombuffer(page[0], np.int64), np.frombuffer(page[1], ENTRY)
    shape = len(offsets) - 1, columns
    if dense:
        features = np.zeros(shape, np.float32)
        # Repeated indices add up, as they do in SciPy.
        np.add.at(features, (np.repeat(np.arange(shape[0]), np.diff(offsets)), entries["index"]), entries["value"])
    else:
        indices = entries["index"].astype(np.int32 if columns < 2**31 else np.int64)
        features = sparse().csr_matrix((entries["value"].copy(), indices, offsets), shape=shape)
    return info_of(page[2])._replace(features=features)


def _column(data: bytes | bytearray, dtype: type) -> NDArray[Any] | None:
    return np.frombuffer(data, dtype) if data else None
