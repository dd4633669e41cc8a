"""Shuffled batches whose whole state is a position."""

from collections.abc import Iterator, Mapping
from typing import Any

from .. import _native
from .._arguments import whole
from .._errors import MismatchError, UsageError, warn
from .rows import Rows, rows_of

_MAX_SEED = 2**64 - 1


class Batches:
    """Shuffled batches, from `dataset.batches`. Put it in the run's state.

    `next(batches)` never ends, and `for` covers the rest of one epoch. An epoch's last batch may be short.
    """

    def __init__(self, data: _native.Dataset, batch_size: int, seed: int, dense: bool, columns: int) -> None:
        self._size, self._seed = whole(batch_size, "batch_size", 1), whole(seed, "seed", most=_MAX_SEED)
        self._data, self._dense, self._columns = data, dense, columns
        self._cursor = data.cursor(self._seed)
        self._epoch = self._row = 0

    @property
    def epoch(self) -> int:
        """The current epoch, from 0. It moves on when a `for` ends, or with the next epoch's first batch."""
        return self._epoch

    def __len__(self) -> int:
        """Return the number of batches in a whole epoch."""
        return -(-self._data.rows // self._size)

    def __next__(self) -> Rows:
        epoch, row = (self._epoch + 1, 0) if self._row == self._data.rows else (self._epoch, self._row)
        batch = rows_of(self._cursor.read(epoch, row, self._size), self._columns, self._dense)
        self._epoch, self._row = epoch, row + batch.features.shape[0]
        return batch

    def __iter__(self) -> Iterator[Rows]:
        while self._row < self._data.rows:
            yield next(self)
        # The epoch moves on only now, so that a resume at the last batch still runs the code that follows the `for`.
        self._epoch, self._row = self._epoch + 1, 0

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the batch last returned."""
        return {"data": self._data.fingerprint, "seed": self._seed, "epoch": self._epoch, "row": self._row}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to a saved position, with the saved seed. A state of other data raises `MismatchError`."""
        self._check_state(state)
        if state["seed"] != self._seed:
            warn([f"the batches go on with the saved seed={state['seed']}, not seed={self._seed}"])
        self._seed, self._epoch, self._row = int(state["seed"]), int(state["epoch"]), int(state["row"])
        self._cursor = self._data.cursor(self._seed)

    def _check_state(self, saved: object) -> None:
        if not isinstance(saved, Mapping) or saved.keys() != self.state_dict().keys():
            raise MismatchError("the saved state is not that of a data set's batches")
        check_same_data(saved["data"], self._data)
        try:
            for key, most in ("seed", _MAX_SEED), ("epoch", 2**63 - 1), ("row", self._data.rows):
                whole(saved[key], f"the saved {key}", most=most)
        except UsageError as error:
            raise MismatchError(str(error)) from None


def check_same_data(fingerprint: object, data: _native.Dataset) -> None:
    """Refuse a state that was saved on other data."""
    if fingerprint != data.fingerprint:
        raise MismatchError(
            f"it was saved on other data than data set {data.name!r} holds now, or on another page size; "
            "import the original data again, or start a new run"
        )
