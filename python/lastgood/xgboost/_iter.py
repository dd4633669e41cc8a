"""Feeds stored pages to XGBoost."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xgboost

from .._arguments import local_path
from .._data import Dataset, Rows
from .._data.rows import sparse
from .._errors import UsageError


class DataIter(xgboost.DataIter):
    """A data set's pages, for `xgboost.ExtMemQuantileDMatrix` or `xgboost.QuantileDMatrix`.

    Args:
        cache_prefix: where XGBoost keeps its own pages. External memory needs it.
        columns: widens the matrix, as an evaluation set with fewer columns needs.
    """

    def __init__(
        self, dataset: Dataset, *, cache_prefix: str | os.PathLike[str] | None = None, columns: int | None = None
    ) -> None:
        # First, since XGBoost's `__del__` fails without it.
        super().__init__(on_host=False)
        self.cache_prefix = None if cache_prefix is None else local_path(cache_prefix, "cache_prefix")
        self._dataset, self._columns = check_dataset(dataset), dataset._width(columns)
        self._batches: Iterator[dict[str, Any]] | None = None

    def reset(self) -> None:
        """Go back to the first page."""
        self._batches = None

    def next(self, input_data: Callable[..., object]) -> bool:
        """Hand over the next page, or return False after the last."""
        if self._batches is None:
            self._batches = _batches(self._dataset, self._columns)
        batch = next(self._batches, None)
        if batch is not None:
            input_data(**batch)
        return batch is not None


def check_dataset(dataset: object) -> Dataset:
    """Refuse anything but a data set with rows."""
    if not isinstance(dataset, Dataset):
        raise UsageError(f"XGBoost's data must come from run.import_dataset, not be a {type(dataset).__name__}")
    if not dataset.rows:
        raise UsageError(f"data set {dataset.name!r} has no rows")
    return dataset


def _batches(dataset: Dataset, columns: int) -> Iterator[dict[str, Any]]:
    groups = dataset.groups
    pages = (_single_labels(page, dataset) for page in dataset.pages(columns=columns))
    if groups is None:
        yield from map(_arguments, pages)
        return
    # XGBoost ends a group with each batch, so a page's unfinished group waits for the next page.
    bounds, held, read, first = np.cumsum([0, *groups]), [], 0, 0
    for page in pages:
        held.append(page)
        read += page.features.shape[0]
        last = int(np.searchsorted(bounds, read, "right")) - 1
        if last > first:
            rows, size = _joined(held), bounds[last] - bounds[first]
            held = [_part(rows, slice(size, None))]
            rows, sizes = _part(rows, slice(size)), groups[first:last]
            if rows.weights is not None:
                weights = rows.weights[bounds[first:last] - bounds[first]]
                if not np.array_equal(np.repeat(weights, sizes), rows.weights):
                    raise UsageError(f"XGBoost weighs whole groups, and a group of {dataset.name!r} has mixed weights")
                rows = rows._replace(weights=weights)
            yield {**_arguments(rows), "group": sizes}
            first = last


def _single_labels(page: Rows, dataset: Dataset) -> Rows:
    if isinstance(page.labels, list):
        raise UsageError(f"data set {dataset.name!r} has lists of labels; import it with one label for each row")
    return page


def _arguments(rows: Rows) -> dict[str, Any]:
    return {"data": rows.features, "label": rows.labels, "weight": rows.weights, "base_margin": rows.base_margins}


def _joined(pages: list[Rows]) -> Rows:
    features, *columns = zip(*pages, strict=True)
    joined = (None if parts[0] is None else np.concatenate(parts) for parts in columns)
    return Rows(sparse().vstack(features, format="csr"), *joined)


def _part(rows: Rows, part: slice) -> Rows:
    return Rows(*(None if field is None else field[part] for field in rows))
