"""Keeps ranks in step when the source gives each its own samples, and one runs out before the others."""

import pickle
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

from ... import _ranks
from ..._channel import RankLost
from ..._errors import UnavailableError
from ..._order import Order

_TIMEOUT_SECONDS = 1800


class Share(NamedTuple):
    """A rank's next batch, and how many of its own the step uses up."""

    batch: Any
    used: int


class Pool:
    """Every rank must create it, and make each call, at the same point."""

    def __init__(self) -> None:
        advice = "Every rank must; for a stream on one rank alone, give the Loader rank=0 and world_size=1"
        self._ranks = _ranks.Ranks(_TIMEOUT_SECONDS, "asked its Loader for a batch", advice)

    def exchange(self, value: Any) -> list[Any]:
        """Return every rank's value. They travel pickled between the job's own processes, and are never stored."""
        try:
            (channel,) = self._ranks.channels
            gathered = channel.gather([pickle.dumps(value)], _TIMEOUT_SECONDS)
            (message,) = channel.broadcast([pickle.dumps(gathered)], _TIMEOUT_SECONDS)
        except RankLost as lost:
            raise UnavailableError(f"the Loader has lost rank {lost.args[0]}: {lost.args[1]}") from None
        return [pickle.loads(part) for part in pickle.loads(message)]

    def step(self, order: Order, upcoming: Callable[[int], list[Any]]) -> Share | list[Any]:
        """Return this rank's share of the next step or, once too few batches are left, all ranks' last samples.

        `upcoming` gives up to so many of this rank's next batches, each with its `batch` and its `samples`.
        """
        rank, ranks = order.rank, order.world_size
        if not self._ranks.any([len(own := upcoming(2)) < 2], "the Loader's next batch")[0]:
            return Share(own[0].batch, 1)
        counts = self.exchange(len(own := upcoming(2 * ranks)))
        if sum(counts) < (ranks if order.drop_last else 2 * ranks):
            samples = [] if order.drop_last else [sample for it in own for sample in it.samples]
            return list(chain.from_iterable(self.exchange(samples)))
        used, lent = [min(count, 1) for count in counts], {}
        for needy in (other for other, count in enumerate(counts) if not count):
            lender = max(range(ranks), key=lambda other: counts[other] - used[other])
            if lender == rank:
                lent[needy] = own[used[rank]].batch
            used[lender] += 1
        gifts = self.exchange(lent) if 0 in counts else []
        return Share(own[0].batch if own else next(gift[rank] for gift in gifts if rank in gift), used[rank])
