"""Histograms, tables and sounds."""

import io
import json
import math
import wave
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._arguments import whole
from .._errors import UnsupportedValueError, UsageError
from .._frameworks import is_torch
from .base import Media, Stored, check_size, numbers, text_of
from .image import is_picture

HISTOGRAM, TABLE = "application/x.histogram+json", "application/x.table+json"
_MOST_BINS = 10_000
_MOST_CELLS = 1_000_000
_MOST_CHANNELS = 8
_LOUDEST = 2**15 - 1


class Histogram(Media):
    """The distribution of some values, for `run.log`. NaNs and infinities are left out.

    Args:
        bins: how many bins, their edges, or the name of a rule, as for `numpy.histogram`.
        counts: with edges as `bins`, the number of values in each bin, in the place of `values`.
    """

    def __init__(self, values: Any = None, *, bins: Any = 64, counts: Any = None) -> None:
        if counts is None:
            counts, bins = _binned(numbers(values, "a histogram"), bins)
        counts, edges = (numbers(it, "a histogram's list of bins", _MOST_BINS + 1).ravel() for it in (counts, bins))
        if len(edges) != len(counts) + 1 or not np.isfinite([*edges, *counts]).all() or (np.diff(edges) < 0).any():
            raise UsageError("a histogram needs finite edges that rise, and one count fewer than edges")
        self._stored = Stored(HISTOGRAM, "", json.dumps({"edges": edges.tolist(), "counts": counts.tolist()}).encode())

    @property
    def edges(self) -> NDArray[np.float64]:
        """The edges of its bins, ascending."""
        return np.array(json.loads(self._stored.data)["edges"], np.float64)

    @property
    def counts(self) -> NDArray[Any]:
        """The number of values in each bin."""
        return np.array(json.loads(self._stored.data)["counts"])


def _binned(values: NDArray[Any], bins: Any) -> tuple[Any, Any]:
    finite = values[np.isfinite(values)].astype(np.float64)
    if isinstance(bins, int):
        whole(bins, "bins", 1, _MOST_BINS)
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    # Values that are all but equal leave no room for edges between them.
    room = max(abs(low), abs(high)) * 1e-9
    try:
        return np.histogram(finite, bins, (low - room, high + room) if high - low < room else (low, high))
    except (MemoryError, TypeError, ValueError) as error:
        raise UsageError(f"cannot sort the values into the bins {bins!r}: {error}") from None


class Table(Media):
    """A table of numbers and text, for `run.log`.

    `rows` is a pandas `DataFrame`, a dict of columns, a list of dicts, or a list of rows under `columns`.
    """

    def __init__(self, rows: Any, *, columns: Iterable[Any] | None = None) -> None:
        try:
            names, cells = _rows_of(rows, None if columns is None else list(columns))
        except UsageError:
            raise
        except (TypeError, ValueError) as error:
            raise UnsupportedValueError(f"cannot make a table of this {type(rows).__name__}: {error}") from None
        check_size(len(cells) * len(names), "a table", _MOST_CELLS)
        if odd := next((f"row {at} has {len(row)}" for at, row in enumerate(cells) if len(row) != len(names)), None):
            raise UsageError(f"the table has {len(names)} columns, but {odd}")
        content = {"columns": [text_of(it) for it in names], "rows": [list(map(_cell, row)) for row in cells]}
        self._stored = Stored(TABLE, "", json.dumps(content, ensure_ascii=False).encode())

    @property
    def columns(self) -> list[str]:
        """The names of its columns."""
        return list(json.loads(self._stored.data)["columns"])

    @property
    def rows(self) -> list[list[Any]]:
        """Its rows."""
        rows = json.loads(self._stored.data)["rows"]
        return [[json.loads(it["number"]) if isinstance(it, dict) else it for it in row] for row in rows]


def _rows_of(rows: Any, columns: list[Any] | None) -> tuple[list[Any], list[list[Any]]]:
    if hasattr(rows, "itertuples"):
        return columns or list(rows.columns), [list(row) for row in rows.itertuples(index=False)]
    if isinstance(rows, Mapping):
        return columns or list(rows), [list(row) for row in zip(*rows.values(), strict=True)]
    rows = list(rows)
    if any(isinstance(row, str) for row in rows):
        raise TypeError("a row is a str, and not a list of cells")
    if rows and all(isinstance(row, Mapping) for row in rows):
        columns = columns or list(dict.fromkeys(key for row in rows for key in row))
        return columns, [[row.get(key) for key in columns] for row in rows]
    cells = [list(row) for row in rows]
    return columns or list(range(len(cells[0]) if cells else 0)), cells


def _cell(value: Any) -> Any:
    if isinstance(value, Media) or is_picture(value):
        raise UnsupportedValueError(f"a table holds numbers and text, not a {type(value).__name__}; log that by itself")
    if isinstance(value, np.generic) or is_torch(value) or isinstance(value, np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        # A browser's JSON holds neither a NaN nor every integer.
        is_plain = math.isfinite(value) if isinstance(value, float) else abs(value) <= 2**53
        return value if is_plain else {"number": json.dumps(value)}
    return text_of(value)


class Audio(Media):
    """A sound for `run.log`: floats from -1 to 1, or 16-bit integers. Of two axes, the shorter is the channels."""

    def __init__(self, samples: Any, sample_rate: int, *, caption: str | None = None) -> None:
        array = np.atleast_1d(numbers(samples, "a sound", _native.Media.MAX_BYTES // 2).squeeze())
        frames = array[:, None] if array.ndim == 1 else array.T if len(array) < array.shape[1] else array
        if frames.ndim != 2 or frames.shape[1] > _MOST_CHANNELS:
            raise UnsupportedValueError(f"a sound has samples by at most {_MOST_CHANNELS} channels, not {array.shape}")
        if frames.dtype.kind == "f":
            frames = np.rint(np.nan_to_num(frames).clip(-1, 1) * _LOUDEST)
        elif frames.min() < -_LOUDEST - 1 or frames.max() > _LOUDEST:
            raise UnsupportedValueError("a sound's integers must fit in 16 bits; give floats from -1 to 1")
        rate = whole(sample_rate, "sample_rate", 1, 10**7)
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((frames.shape[1], 2, rate, len(frames), "NONE", ""))
            writer.writeframes(frames.astype("<i2").tobytes())
        self._stored = Stored("audio/wav", text_of(caption), file.getvalue())

    @property
    def caption(self) -> str:
        """Its caption, which may be empty."""
        return self._stored.caption

    @property
    def sample_rate(self) -> int:
        """Its samples a second."""
        return self._reader().getframerate()

    def to_numpy(self) -> NDArray[np.float32]:
        """Return its samples from -1 to 1. With several channels, they are the second axis."""
        reader = self._reader()
        samples = np.asarray(np.frombuffer(reader.readframes(reader.getnframes()), "<i2") / _LOUDEST, np.float32)
        return samples if reader.getnchannels() == 1 else samples.reshape(-1, reader.getnchannels())

    def _reader(self) -> wave.Wave_read:
        try:
            if (reader := wave.Wave_read(io.BytesIO(self._stored.data))).getsampwidth() == 2:
                return reader
        except (EOFError, wave.Error):
            pass
        raise UnsupportedValueError("this imported sound is no 16-bit WAV; `lastgood media --to` writes it to a file")
