"""What a run keeps of its loaders: the batches that each step took, and those that are to be skipped."""

from collections.abc import Callable, Iterable
from typing import Any

from . import _native
from ._order import Order
from ._state import decode_config, encode_config

Span = tuple[Order, int, int]
# A step that takes more batches than this is a pass over a whole data set, and only its first ones are noted.
_MOST_BATCHES = 1024
_MOST_WAITING = 1 << 20


class Ledger:
    """One loader's entries. It belongs to the loader, and writes to the run that last had that in its state."""

    def __init__(self) -> None:
        # How many batches to pass over, by the epoch and the position of the first.
        self.skips: dict[tuple[int, int], int] = {}
        self._unsaved: dict[tuple[int, int], int] = {}
        self._books: _native.Books | None = None
        self._name = ""
        # The batches that no step has been given yet. It is None if this loader's are not noted.
        self.waiting: list[tuple[int, int, Span | None]] | None = None
        # The last step that was given any, how many, and the order that the run knows of.
        self._step = self._slots = 0
        self._order: Order | None = None
        self.before_batch: Callable[[], None] | None = None

    def attach(self, books: _native.Books, name: str, notes_batches: bool, parent: _native.Books | None) -> None:
        """Take up a run's skips, and those of a `parent` that it repeats without being its fork."""
        if self._books is not books:
            self._books, self._name, self._order = books, f"skips/{name}", None
            self.waiting = [] if notes_batches else None
            self.skips = self._noted(books)
            self._unsaved = (self._noted(parent) if parent else {}) | self._unsaved
            self._save()

    def detach(self) -> None:
        self._books = self.waiting = None

    def restart(self, step: int) -> None:
        """Go on from a step that was resumed or committed."""
        self._step, self._slots, self._order = step, 0, None
        if self.waiting:
            self.waiting.clear()

    def skip(self, place: tuple[int, int], batches: int) -> None:
        self._unsaved[place] = batches
        self._save()

    def skip_each(self, places: Iterable[tuple[int, int]]) -> None:
        self._unsaved |= {place: 1 for place in places if place not in self.skips}
        self._save()

    def took(self, epoch: int, position: int, span: Span | None) -> None:
        if self.waiting is not None and len(self.waiting) < _MOST_WAITING:
            self.waiting.append((epoch, position, span))

    def settle(self, step: int) -> None:
        """Give the waiting batches to `step`. If steps have passed unseen, each gets an equal number of them."""
        if not self.waiting or self._books is None:
            return
        waiting, self.waiting = self.waiting, []
        steps = min(max(step - self._step, 1), len(waiting))
        for back in reversed(range(steps)):
            own = waiting[len(waiting) * (steps - 1 - back) // steps : len(waiting) * (steps - back) // steps]
            self._step, self._slots = step - back, self._slots if step - back == self._step else 0
            self._books.log(
                self._step, [it for batch in own[: _MOST_BATCHES - self._slots] for it in self._values(*batch)]
            )

    def _values(self, epoch: int, position: int, span: Span | None) -> list[tuple[str, float]]:
        prefix, self._slots = f"batch/{self._slots}/", self._slots + 1
        values: list[tuple[str, float]] = [(f"{prefix}epoch", epoch), (f"{prefix}position", position)]
        if span is not None:
            order, first, count = span
            values += [(f"{prefix}first", first), (f"{prefix}count", count)]
            if order != self._order:
                self._order = order
                values += zip(_ORDER, (order.length, order.shuffle, *divmod(order.seed, 2**32)), strict=True)
        return values

    def _noted(self, books: _native.Books) -> dict[tuple[int, int], int]:
        node = books.note(self._name)
        return {(epoch, position): count for epoch, position, count in (decode_config(node) if node else ())}

    def _save(self) -> None:
        changed = any(self.skips.get(place, 0) != count for place, count in self._unsaved.items())
        self.skips = {place: count for place, count in (self.skips | self._unsaved).items() if count}
        if self._books is not None:
            if changed:
                self._books.set_note(self._name, encode_config([[*place, n] for place, n in self.skips.items()]))
                self._books.stop_comparing()
            self._unsaved = {}


_ORDER = "order/length", "order/shuffle", "order/seed_high", "order/seed_low"


def with_indices(books: _native.Books, batches: list[Any], step: int, rank: int, attempt: int | None) -> list[Any]:
    """Work out the samples of the batches that were noted only by their place."""
    for slot, batch in enumerate(batches):
        if isinstance(batch, dict) and batch.keys() == {"epoch", "position"}:
            span = [
                it
                for name in ("first", "count")
                for it in books.last(f"batch/{slot}/{name}", 1, (step, step), rank, attempt)
            ]
            order = [it for name in _ORDER if span for it in books.last(name, 1, (0, step), rank, attempt)]
            if len(order) == len(_ORDER):
                first, count, length, shuffle, high, low = map(int, span + order)
                own = Order(length, count, high << 32 | low, bool(shuffle), False, 0, 1)
                batch["indices"] = own.indices(batch["epoch"], [(first, count)])
    return batches
