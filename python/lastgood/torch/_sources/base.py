"""What a `Loader` needs of its data, and what the three kinds share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import _ranks
from ..._arguments import whole
from ..._errors import MismatchError, UsageError, warn
from ..._order import Order
from .._workers import Options

MAX_SEED = 2**64 - 1
MAX_COUNT = 2**63 - 1


@dataclass(frozen=True, kw_only=True)
class BatchInfo:
    """Where a batch came from. `position` counts the batches before it in its epoch. A stream has no `indices`."""

    epoch: int
    position: int
    indices: tuple[int, ...]


class Settings(NamedTuple):
    dataset: Any
    collate: Callable[[Any], Any]
    options: Options
    # None stands for the process group's.
    rank_and_size: tuple[int, int] | None


class Source:
    """A place in an endless sequence of epochs. A failure leaves it where it was."""

    # The largest value of each whole number in the state.
    LIMITS: Mapping[str, int]
    KIND: str
    # For the last batch, if its samples can be worked out again: its order, its first position there, and its size.
    span: tuple[Order, int, int] | None = None

    def __init__(self, settings: Settings, order: Order) -> None:
        self.dataset, self._collate, self._options, self._rank_and_size = settings
        self._order = order
        self.epoch = 0

    @property
    def order(self) -> Order:
        # The rank is looked up late, since a framework may start its process group after the loader is made.
        if self._rank_and_size is None and _ranks.distributed():
            self._rank_and_size = _ranks.rank_and_size()
        rank, world_size = self._rank_and_size or (0, 1)
        if (rank, world_size) != (self._order.rank, self._order.world_size):
            self._order = self._order._replace(rank=rank, world_size=world_size)
        return self._order

    @property
    def position(self) -> int:
        raise NotImplementedError

    def count(self) -> int | None:
        """Return the number of batches in a whole epoch, if that is known."""
        raise NotImplementedError

    def exhausted(self) -> bool:
        """Return whether this epoch has no batch left. Finding out may load the next one."""
        raise NotImplementedError

    def begin(self, epoch: int) -> None:
        """Go to the start of a later epoch."""
        raise NotImplementedError

    def take(self, load: bool) -> tuple[Any, BatchInfo]:
        """Return the next batch, from the next epoch if this one is used up. Without `load`, it is not needed."""
        raise NotImplementedError

    def state(self) -> dict[str, Any]:
        raise NotImplementedError

    def restore(self, state: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def survey(self) -> None:
        """Find out how the ranks share the data, which `count` may depend on. Every rank must call it."""

    def check(self, saved: Any) -> None:
        """Raise `MismatchError` if `saved` cannot be restored. Changes nothing."""
        if not isinstance(saved, Mapping) or saved.keys() != self.state().keys():
            raise MismatchError(
                f"the saved state is not that of a Loader {self.KIND}, which has the keys {', '.join(self.state())}"
            )
        try:
            for key, most in self.LIMITS.items():
                whole(saved[key], f"the saved loader's {key}", most=most)
        except UsageError as error:
            raise MismatchError(str(error)) from None

    def _steps_in(self, length: int, order: Order) -> int:
        full, rest = divmod(length, order.stride)
        return full + (rest > 0 and not order.drop_last)

    def _enter_a_batch(self) -> None:
        """Move to the next epoch if this one is used up, and fail if that has no batch at all."""
        if self.exhausted() and self.position:
            self.begin(self.epoch + 1)
        if self.exhausted():
            reason = ", or has too few samples for drop_last=True" if self._order.drop_last else ""
            raise UsageError(f"epoch {self.epoch} has no batch: the dataset or the sampler is empty{reason}")


def keep_saved(saved: Mapping[str, Any], **given: Any) -> None:
    """Warn if settings that decide the order differ from the saved ones, which stay."""
    kept = {name: type(value)(saved[name]) for name, value in given.items()}
    if kept != given:
        old, new = (" and ".join(f"{name}={value}" for name, value in it.items()) for it in (kept, given))
        warn(
            [
                f"the loader goes on with the saved {old}, not {new}; for a new order, "
                "make a new loader after the resume and put it in the state"
            ]
        )
