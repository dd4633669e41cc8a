"""Connects a run's ranks through gloo groups of their own, which are set up on the store of `torch.distributed`.

They are separate from the trainer's groups, so a commit's thread cannot interleave with the trainer's collectives,
and `destroy_process_group` does not cut off a commit that is under way.
"""

import sys
import time
import uuid
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from ._arguments import whole
from ._channel import Channel
from ._errors import UnavailableError, UsageError, warn

_WARN_AFTER_SECONDS = 30


def distributed() -> Any:
    """Return `torch.distributed` if it has a process group, and otherwise None."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None


def rank_and_size() -> tuple[int, int]:
    """Return this process's rank and the world size."""
    dist = distributed()
    return (dist.get_rank(), dist.get_world_size()) if dist else (0, 1)


def checked_rank_and_size(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    """Check a `rank` and a `world_size` that are given together or not at all."""
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise UsageError("give both rank and world_size, or neither")
    world_size = whole(world_size, "world_size", 1, 2**31 - 1)
    return whole(rank, "rank", most=world_size - 1), world_size


class Ranks:
    """Carries messages between the ranks of one open run or loader. Every rank must create it at the same point."""

    def __init__(self, timeout: float, action: str, advice: str, channels: int = 1) -> None:
        """`action` and `advice` are for the message if a rank does not come."""
        dist, self._absent = distributed(), (action, advice)
        (self.rank, self.world_size), self.timeout = rank_and_size(), timeout
        store = dist.PrefixStore("lastgood", dist.distributed_c10d._get_default_store())
        store = dist.PrefixStore(self._rendezvous(store), store)
        try:
            self._flags, *groups = (
                dist.ProcessGroupGloo(
                    dist.PrefixStore(str(number), store), self.rank, self.world_size, timedelta(seconds=timeout)
                )
                for number in range(1 + channels)
            )
        except RuntimeError as error:
            raise UnavailableError(f"the ranks cannot reach each other over gloo: {error}") from error
        self.channels = [Channel(group) for group in groups]

    def any(self, flags: Sequence[object], what: str) -> list[bool]:
        """Return for each flag whether it is set on any rank."""
        import torch

        totals = torch.tensor([int(bool(flag)) for flag in flags], device="cpu")
        try:
            self._flags.allreduce([totals]).wait()
        except RuntimeError as error:
            raise UnavailableError(
                f"a rank has died, or has not asked for {what} as every rank must: {error}"
            ) from error
        return [bool(total) for total in totals.tolist()]

    def close(self) -> None:
        """Drop the connections, so that a rank which still waits for this one fails at once."""
        self._flags = None
        for channel in self.channels:
            channel.close()

    def _rendezvous(self, store: Any) -> str:
        """Wait for every rank, and agree on a prefix that no earlier opening has used.

        torchrun keeps its store when it restarts a job, and its hosts count restarts differently. So each rank
        asks under a random name, and rank 0 answers with its own, which is the prefix.
        """
        own, prefix = uuid.uuid4().hex, ""
        store.set(f"asks/{self.rank}", own)
        began, warned, unanswered = time.monotonic(), False, list(range(self.world_size if self.rank == 0 else 0))
        while True:
            for rank in unanswered:
                if store.check([f"asks/{rank}"]):
                    store.set(f"answers/{store.get(f'asks/{rank}').decode()}", own)
            if not prefix and store.check([f"answers/{own}"]):
                prefix = store.get(f"answers/{own}").decode()
                store.set(f"{prefix}/{self.rank}", "")
                store.add(f"{prefix}/count", 1)
            if prefix and store.add(f"{prefix}/count", 0) == self.world_size:
                return prefix
            unanswered = [rank for rank in unanswered if not store.check([f"{prefix}/{rank}"])]
            waited = time.monotonic() - began
            if waited > self.timeout or (waited > _WARN_AFTER_SECONDS and not warned):
                missing = next((rank for rank in range(self.world_size) if not store.check([f"{prefix}/{rank}"])), 0)
                message = f"rank {missing} has not {self._absent[0]} after {waited:.0f} s. {self._absent[1]}"
                if waited > self.timeout:
                    raise UnavailableError(message)
                warned = True
                warn([message])
            time.sleep(min(0.5, 0.005 + waited / 10))
