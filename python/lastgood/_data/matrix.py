"""Checks a matrix in memory, and cuts it into slices that Rust imports."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._errors import UnsupportedValueError, UsageError
from .._state import adapters, memory
from .rows import ENTRY

_SLICE_VALUES = 1 << 20


class Matrix:
    """A SciPy matrix or a 2-D array, with what is known of its rows."""

    def __init__(
        self, source: Any, labels: Any, weights: Any, base_margins: Any, qids: Any, groups: Any, multilabel: bool
    ) -> None:
        self._sparse = (module := sys.modules.get("scipy.sparse")) is not None and module.issparse(source)
        self._source: Any = source if self._sparse else _numbers(source, "the data")
        if self._source.ndim != 2 or self._source.dtype.kind not in "biuf" or not self._source.shape[0]:
            raise UsageError(
                "the data must be a path, or a SciPy matrix or 2-D array of real numbers with at least one row, "
                f"not {self._source.dtype} of shape {self._source.shape}"
            )
        self.rows, self.columns = self._source.shape
        if self.columns > 2**32:
            raise UsageError(f"a data set may have at most {2**32} columns, not {self.columns}")
        if self._sparse:
            self._source = _checked_csr(source)
        self._label_bounds = None
        if multilabel and labels is not None:
            if not isinstance(labels, Iterable) or getattr(labels, "ndim", None) == 0:
                raise UsageError(f"with multilabel, labels must have a list for each row, not be {labels!r}")
            _check_size(labels, "labels")
            lists = [_floats(_numbers(row, "labels").ravel(), "labels") for row in labels]
            if len(lists) != self.rows:
                raise UsageError(f"there are {len(lists)} label lists for {self.rows} rows")
            self._labels, self._label_bounds = np.concatenate(lists), np.cumsum([0, *map(len, lists)])
        else:
            self._labels = _floats(self._column(labels, "labels"), "labels")
        self._weights = _floats(self._column(weights, "weights"), "weights")
        self._base_margins = _floats(self._column(base_margins, "base_margins"), "base_margins")
        self._qids = _counts(self._column(qids, "qids"), "qids", 0)
        self.groups: list[int] | None = None
        if groups is not None:
            if qids is not None:
                raise UsageError("give qids or groups, not both")
            self.groups = _counts(_numbers(groups, "groups").ravel(), "groups", 1).tolist()
            if sum(self.groups) != self.rows:
                raise UsageError(f"the groups add up to {sum(self.groups)} rows, and the data has {self.rows}")

    def slices(self) -> Iterator[_native._Page]:
        """Yield all rows, about a million values at a time."""
        start = 0
        while start < self.rows:
            if self._sparse:
                offsets = self._source.indptr
                end = int(np.searchsorted(offsets, min(int(offsets[start]) + _SLICE_VALUES, int(offsets[-1])), "right"))
                end -= 1
            else:
                end = start + _SLICE_VALUES // max(self.columns, 1)
            end = min(max(end, start + 1), start + _SLICE_VALUES, self.rows)
            yield self.slice(start, end)
            start = end

    def slice(self, start: int, end: int) -> _native._Page:
        """Convert some rows. An array's NaNs are missing entries, and a matrix's repeated indices add up."""
        if self._sparse:
            block = self._source[start:end].astype(np.float64)
            block.sum_duplicates()
            offsets, indices, values = block.indptr.astype(np.int64), block.indices, block.data
        else:
            block = self._source[start:end]
            rows, indices = np.nonzero(~np.isnan(block))
            offsets, values = np.searchsorted(rows, np.arange(end - start + 1)), block[rows, indices]
        entries = np.empty(len(values), ENTRY)
        entries["index"], entries["value"] = indices, _floats(values, f"rows {start} to {end - 1}")
        labels, ends = self._labels[start:end], b""
        if (bounds := self._label_bounds) is not None:
            labels = self._labels[bounds[start] : bounds[end]]
            ends = (bounds[start + 1 : end + 1] - bounds[start]).tobytes()
        weights, margins, qids = (part[start:end].tobytes() for part in (self._weights, self._base_margins, self._qids))
        return offsets.tobytes(), entries.tobytes(), (labels.tobytes(), ends, weights, margins, qids)

    def _column(self, values: Any, what: str) -> NDArray[Any]:
        if values is None:
            return np.empty(0)
        column = _numbers(values, what)
        if column.shape not in ((self.rows,), (self.rows, 1)):
            raise UsageError(f"{what} must have one number for each of {self.rows} rows, not the shape {column.shape}")
        return column.ravel()


def _checked_csr(source: Any) -> Any:
    try:
        matrix = source.tocsr()
    except (MemoryError, ValueError) as error:
        raise UsageError(f"cannot read the data as a CSR matrix: {error}") from None
    offsets, indices = matrix.indptr, matrix.indices
    valid = len(offsets) == matrix.shape[0] + 1 and offsets[0] == 0 and (offsets[1:] >= offsets[:-1]).all()
    if not valid or offsets[-1] > min(len(indices), len(matrix.data)):
        raise UsageError("the matrix's indptr does not fit its rows and its values")
    if len(indices) and not 0 <= indices.min() <= indices.max() < matrix.shape[1]:
        raise UsageError(f"the matrix has an index outside its {matrix.shape[1]} columns")
    return matrix


def _numbers(values: Any, what: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except (MemoryError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"cannot read {what} as an array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{what} must hold real numbers, and this {type(values).__name__} holds {array.dtype}")
    _check_size(array, what)
    return array


def _check_size(values: Any, what: str) -> None:
    adapter = adapters.array_adapter(values)
    if isinstance(adapter, memory.StridedArrays) and (excess := adapter.excess(values)):
        raise UnsupportedValueError(f"cannot store {what}: it is {excess}")


def _floats(values: NDArray[Any], what: str) -> NDArray[np.float32]:
    try:
        with np.errstate(over="raise"):
            return values.astype(np.float32, copy=False)
    except FloatingPointError:
        raise UsageError(f"a value in {what} is too large for float32") from None


def _counts(values: NDArray[Any], what: str, least: int) -> NDArray[np.uint64]:
    with np.errstate(invalid="ignore"):
        counts = values.astype(np.uint64)
    if (values < least).any() or (counts != values).any():
        raise UsageError(f"{what} must be whole numbers of at least {least}")
    return counts
