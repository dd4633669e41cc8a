"""Connects a run's ranks through gloo groups of their own, which are set up on the store of `torch.distributed`.

They are separate from the trainer's groups, so a commit's thread cannot interleave with the trainer's collectives,
and `destroy_process_group` does not cut off a commit that is under way.
"""

import sys
import time
import uuid
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from ._arguments import whole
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


class RankLost(Exception):
    """Tells Rust that a rank is unreachable. Its arguments are the rank's number and the cause."""


class Ranks:
    """Carries messages between the ranks of one open run or loader. Every rank must create it at the same point."""

    def __init__(self, timeout: float, action: str, advice: str) -> None:
        """`action` and `advice` are for the message if a rank does not come."""
        dist, self._absent = distributed(), (action, advice)
        (self.rank, self.world_size), self.timeout = rank_and_size(), timeout
        store = dist.PrefixStore("lastgood", dist.distributed_c10d._get_default_store())
        store = dist.PrefixStore(self._rendezvous(store), store)
        try:
            self._groups = [
                dist.ProcessGroupGloo(
                    dist.PrefixStore(name, store), self.rank, self.world_size, timedelta(seconds=timeout)
                )
                for name in ("messages", "stop")
            ]
        except RuntimeError as error:
            raise UnavailableError(f"the ranks cannot reach each other over gloo: {error}") from error

    def gather(self, message: bytes, timeout: float) -> list[bytes]:
        if self.rank:
            return self._with_each([0], timeout, lambda rank, deadline: self._send(rank, message, deadline))
        return [message, *self._with_each(list(range(1, self.world_size)), timeout, self._receive)]

    def broadcast(self, message: bytes, timeout: float) -> list[bytes]:
        if self.rank:
            return self._with_each([0], timeout, self._receive)
        self._with_each(
            list(range(1, self.world_size)), timeout, lambda rank, deadline: self._send(rank, message, deadline)
        )
        return [message]

    def any(self, flags: Sequence[object], what: str) -> list[bool]:
        """Return for each flag whether it is set on any rank."""
        import torch

        totals = torch.tensor([int(bool(flag)) for flag in flags], device="cpu")
        try:
            self._groups[1].allreduce([totals]).wait()
        except RuntimeError as error:
            raise UnavailableError(
                f"a rank has died, or has not asked for {what} as every rank must: {error}"
            ) from error
        return [bool(total) for total in totals.tolist()]

    def close(self) -> None:
        """Drop the connections, so that a rank which still waits for this one fails at once."""
        self._groups.clear()

    def _rendezvous(self, store: Any) -> str:
        """Wait for every rank, and agree on a prefix that no earlier opening has used.

        torchrun keeps its store when it restarts a job, and its hosts count restarts differently. So each rank
        asks under a random name, and rank 0 answers with its own, which is the prefix.
        """
        own, prefix = uuid.uuid4().hex, ""
        store.set(f"asks/{self.rank}", own)
        began, warned, missing = time.monotonic(), False, list(range(self.world_size))
        while True:
            if self.rank == 0:
                for rank in missing:
                    if store.check([f"asks/{rank}"]):
                        store.set(f"answers/{store.get(f'asks/{rank}').decode()}", own)
            if not prefix and store.check([f"answers/{own}"]):
                prefix = store.get(f"answers/{own}").decode()
                store.set(f"{prefix}/{self.rank}", "")
            while prefix and missing and store.check([f"{prefix}/{missing[0]}"]):
                del missing[0]
            if not missing:
                return prefix
            waited = time.monotonic() - began
            message = f"rank {missing[0]} has not {self._absent[0]} after {waited:.0f} s. {self._absent[1]}"
            if waited > self.timeout:
                raise UnavailableError(message)
            if waited > _WARN_AFTER_SECONDS and not warned:
                warned = True
                warn([message])
            time.sleep(min(0.5, 0.005 + waited / 10))

    def _with_each(self, ranks: list[int], timeout: float, step: Callable[[int, float], bytes | None]) -> list[bytes]:
        """Call `step` for each rank. A failure is raised only at the end, so that no other rank is left waiting."""
        deadline, messages, lost = time.monotonic() + timeout, [], []
        for rank in ranks:
            try:
                messages.append(step(rank, deadline))
            except RuntimeError:
                late = time.monotonic() >= deadline
                cause = f"it did not answer within {timeout:g} s" if late else "it has died, or has given up on a rank"
                lost.append(RankLost(rank, f"{cause}; restart the job, which resumes from the last whole commit"))
        if lost:
            raise lost[0]
        return [message for message in messages if message is not None]

    def _send(self, rank: int, message: bytes, deadline: float) -> None:
        import torch

        # `frombuffer` refuses an empty buffer.
        for part in filter(None, (len(message).to_bytes(8, "little"), message)):
            _wait(self._groups[0].send([torch.frombuffer(bytearray(part), dtype=torch.uint8)], rank, 0), deadline)

    def _receive(self, rank: int, deadline: float) -> bytes:
        import torch

        def part(size: int) -> bytes:
            buffer = bytearray(size)
            _wait(self._groups[0].recv([torch.frombuffer(buffer, dtype=torch.uint8)], rank, 0), deadline)
            return bytes(buffer)

        size = int.from_bytes(part(8), "little")
        return part(size) if size else b""


def _wait(work: Any, deadline: float) -> None:
    # The extra 0.01 s is there because gloo takes a timeout of 0 to mean no timeout.
    work.wait(timedelta(seconds=max(deadline - time.monotonic(), 0) + 0.01))
