"""The calls of a run that import and open data sets."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from .. import _native, _ranks
from .._arguments import StrPath, local_path, name_of, path_of, whole
from .._errors import DamageError, NotFoundError, UnavailableError, UsageError, warn
from .dataset import Dataset
from .matrix import Matrix


class Datasets:
    """The part of `Run` that holds sparse data."""

    _native: _native.Run

    def import_dataset(
        self,
        name: str,
        source: Any,
        *,
        labels: Any = None,
        weights: Any = None,
        qids: Any = None,
        groups: Any = None,
        base_margins: Any = None,
        label: str | int | Literal[False] | None = None,
        format: Literal["libsvm", "csv", "npz", "npy"] | None = None,
        index_base: Literal[0, 1, "auto"] = 0,
        multilabel: bool = False,
        page_bytes: int = 32 << 20,
        shards: int | Sequence[str] = 2,
        shard_dirs: Sequence[StrPath] = (),
    ) -> Dataset:
        """Store a file, a SciPy matrix or a 2-D array as a data set. The same content again writes nothing.

        With several ranks, all call it, and rank 0 does the work.

        Args:
            labels, weights, qids, base_margins: for a matrix, one number for each row.
            groups: for a matrix, the number of rows in each query group.
            label: a CSV file's label column, by name or number; False if it has none.
            format: a file's format, where its name does not tell.
            index_base: the number of a LIBSVM file's first column.
            multilabel: each row has a list of labels.
            shards: a number of raw shards, or each shard's page format.
            shard_dirs: folders for the shards, outside the run.
        """
        _check_name(name)
        layout = whole(page_bytes, "page_bytes", 1, 256 << 20), _formats(shards), _folders(shard_dirs)
        datasets = self._native.datasets()
        if isinstance(source, str | os.PathLike):
            if any(column is not None for column in (labels, weights, qids, groups, base_margins)):
                raise UsageError("labels, weights, qids, groups and base_margins go with a matrix; a file has its own")
            if index_base not in (0, 1, "auto"):
                raise UsageError(f"index_base must be 0, 1 or 'auto', not {index_base!r}")
            if label is not None and label is not False and not isinstance(label, str):
                label = whole(label, "label, unless it is a column's name,", most=2**32 - 1)
            elif isinstance(label, str):
                name_of(label, "label")
            base = None if index_base == "auto" else index_base == 1
            kind = None if format is None else str(format)
            file, column = os.path.expanduser(local_path(source, "a file's path")), label
            self._native.on_rank_zero(
                lambda: datasets.import_file(name, file, layout, kind, column, base, bool(multilabel))
            )
        else:
            if label is not None or format is not None or index_base != 0:
                raise UsageError("label, format and index_base go with a file; a matrix takes labels=")
            matrix = Matrix(source, labels, weights, base_margins, qids, groups, multilabel)
            slices = matrix.slices()
            self._native.on_rank_zero(
                lambda: (
                    _stored_copy(datasets, name, matrix, layout)
                    or datasets.import_rows(name, layout, matrix.columns, matrix.groups, lambda: next(slices, None))
                )
            )
        warn(self._native.take_warnings())
        return self.dataset(name)

    def dataset(self, name: str, *, rank: int | None = None, world_size: int | None = None) -> Dataset:
        """Open a data set, or with `rank` and `world_size` the shards that the plan gives to one rank."""
        _check_name(name)
        part = _ranks.checked_rank_and_size(rank, world_size)
        return Dataset(self._native.datasets().open(name, part), os.path.abspath(self._native.path), part)

    def dataset_names(self) -> list[str]:
        """List the names of the data sets."""
        return self._native.datasets().names()

    def set_topology(self, path: StrPath | None = None) -> None:
        """Store the computers that a TOML file describes, or this computer's cores and sockets."""
        file = None if path is None else path_of(path, "the path of a topology's TOML file")
        self._native.on_rank_zero(lambda: self._native.datasets().set_topology(file))


def _stored_copy(
    datasets: _native.Datasets, name: str, matrix: Matrix, layout: _native._Layout
) -> _native.Dataset | None:
    """Return the data set of that name, if it is whole and is what an import would write."""
    try:
        old = datasets.open(name, None)
        if (old.rows, old.columns) != (matrix.rows, matrix.columns) or not old.has_layout(layout):
            return None
        start = 0
        for page in iter(old.pages().read, None):
            costs = 8 * np.frombuffer(page[0], np.int64)
            costs += 8 * np.arange(1, len(costs) + 1)
            end = start + len(costs) - 1
            same_page_end = (end - start == 1 or costs[-2] < layout[0]) and (costs[-1] >= layout[0] or end == old.rows)
            if not same_page_end or page != matrix.slice(start, end):
                return None
            start = end
        # Groups that came from qids are equal if the qids are.
        sizes = None if old.info()[4] else np.diff(np.frombuffer(old.groups(), np.int64)).tolist() or None
        return old if sizes == matrix.groups else None
    except (DamageError, NotFoundError, UnavailableError):
        return None


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise UsageError(f"a data set's name must be a str, not {type(name).__name__}")
    name_of(name, "a data set's name")


def _formats(shards: int | Sequence[str]) -> list[str]:
    if isinstance(shards, list | tuple):
        return [str(format) for format in shards]
    count: Any = shards
    return ["raw"] * whole(count, "shards, unless it is a list of formats,", 1, 256)


def _folders(folders: Sequence[StrPath]) -> list[str]:
    if not isinstance(folders, list | tuple) or not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise UsageError(f"shard_dirs must be a list of folders, not {folders!r}")
    return [os.path.abspath(os.path.expanduser(local_path(folder, "a shard's folder"))) for folder in folders]
