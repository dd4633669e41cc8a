"""Batches of a stored data set, for a `Loader`."""

from typing import Any

import numpy as np
import torch

from .. import _native
from .._data import Dataset, Rows
from .._data.rows import rows_of
from .._order import Task


class Shuffled:
    """Reads any batch of a seed's order. Each process starts a cursor of its own."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self.dataset, self._seed = dataset, seed
        self._cursor: _native.Cursor | None = None

    def read(self, task: Task) -> Rows:
        if self._cursor is None:
            self._cursor = self.dataset._native.cursor(self._seed)
        return rows_of(self._cursor.read(task.epoch, task.start, len(task.indices)), self.dataset.columns)


def dense_rows(rows: Rows) -> Rows:
    """Turn a batch into dense tensors."""
    return _with(torch.from_numpy(rows.features.toarray()), rows)


def sparse_rows(rows: Rows) -> Rows:
    """Turn a batch into tensors, with sparse COO features. Give it to a `Loader` as `collate_fn`."""
    matrix = rows.features.tocoo()
    indices = torch.from_numpy(np.stack([matrix.row, matrix.col]).astype(np.int64))
    features = torch.sparse_coo_tensor(indices, torch.from_numpy(matrix.data), matrix.shape, check_invariants=False)
    return _with(features.coalesce(), rows)


def _with(features: torch.Tensor, rows: Rows) -> Rows:
    return Rows(features, *map(_tensor, rows[1:]))


def _tensor(column: Any) -> Any:
    if column is None or isinstance(column, list):
        return column and [_tensor(row) for row in column]
    # Torch has few operators for uint64.
    return torch.tensor(column.view(np.int64) if column.dtype == np.uint64 else column)
