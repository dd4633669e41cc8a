"""A stored data set."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arguments import whole
from .._errors import MismatchError
from .batches import Batches
from .rows import Rows, info_of, rows_of, sparse


class Dataset:
    """A sparse data set, from `run.dataset`. It works after its run is closed, after a fork, and when pickled.

    Calls that take `columns` widen their matrices to it, as a test set often needs.
    """

    def __init__(self, native: _native.Dataset, path: str, part: tuple[int, int] | None = None) -> None:
        self._native, self._path, self._part = native, path, part

    @property
    def name(self) -> str:
        """Its name in its run."""
        return self._native.name

    @property
    def rows(self) -> int:
        """The number of rows."""
        return self._native.rows

    @property
    def columns(self) -> int:
        """The number of columns."""
        return self._native.columns

    @property
    def entries(self) -> int:
        """The number of stored values."""
        return self._native.entries

    @property
    def fingerprint(self) -> str:
        """A hash of its content and of where its pages end."""
        return self._native.fingerprint

    @property
    def labels(self) -> Any:
        """The rows' labels; for label lists, a list of arrays. None if there are none."""
        return self._info.labels

    @property
    def weights(self) -> Any:
        """The rows' weights, or None."""
        return self._info.weights

    @property
    def base_margins(self) -> Any:
        """The predictions that boosting starts from, or None."""
        return self._info.base_margins

    @property
    def qids(self) -> Any:
        """The rows' query ids, or None."""
        return self._info.qids

    @property
    def groups(self) -> NDArray[np.int64] | None:
        """The number of rows in each query group, or None."""
        bounds = np.frombuffer(self._native.groups(), np.int64)
        return np.diff(bounds) if len(bounds) else None

    def pages(self, *, columns: int | None = None) -> Iterator[Rows]:
        """Read the pages in order, with their features as SciPy CSR matrices."""
        width = self._width(columns)
        return (rows_of(page, width) for page in iter(self._native.pages().read, None))

    def to_scipy(self, *, columns: int | None = None) -> Any:
        """Read all the features into one CSR matrix."""
        if pages := [page.features for page in self.pages(columns=columns)]:
            return sparse().vstack(pages, format="csr")
        return sparse().csr_matrix((0, self._width(columns)), dtype=np.float32)

    def batches(self, batch_size: int, *, seed: int = 0, dense: bool = False, columns: int | None = None) -> Batches:
        """Start shuffled batches that resume exactly. Their features are CSR matrices, or arrays if `dense`."""
        return Batches(self._native, batch_size, seed, dense, self._width(columns))

    def __len__(self) -> int:
        return self.rows

    def __repr__(self) -> str:
        return f"<lastgood.Dataset {self.name!r}, {self.rows} rows, {self.columns} columns>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._path, self.name, self._part, self.fingerprint)

    @functools.cached_property
    def _info(self) -> Rows:
        return info_of(self._native.info())

    def _width(self, columns: int | None) -> int:
        return self.columns if columns is None else whole(columns, f"columns for {self.name!r}", self.columns, 2**32)


def _reopen(path: str, name: str, part: tuple[int, int] | None, fingerprint: str) -> Dataset:
    run = _native.Run(path, readonly=True, config=None, keep=(None, None, None), compress=False)
    try:
        native = run.datasets().open(name, part)
    finally:
        run.close(True)
    if native.fingerprint != fingerprint:
        raise MismatchError(f"data set {name!r} of {path!r} has changed since it was pickled; open it again")
    return Dataset(native, path, part)
