"""Carries bytes between rank 0 and the others, over one gloo group.

Gloo's own collectives move the bytes, so Python makes no call for each rank. They cannot name a rank that is missing,
nor take a timeout of their own. So a few numbers first go up and down a tree of the ranks, to show that all are there.
"""

import time
from array import array
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

_CHILDREN = 32
_LENGTH_BYTES = 8
_NUMBERS_TAG, _TAILS_TAG = 0, 1
_NOBODY = -1


class RankLost(Exception):
    """Tells Rust that a rank is unreachable. Its arguments are the rank's number and the cause."""


class Channel:
    """Each call takes and returns a list of messages. After a failure, every later call fails too.

    A collective needs frames of one width. That is at most twice the mean length, and the tail of a longer message goes
    on its own.
    """

    def __init__(self, group: Any) -> None:
        import torch

        self._torch, self._options, self._group = torch, torch.distributed.distributed_c10d, group
        self._rank, self._size = group.rank(), group.size()
        self._parent = (self._rank - 1) // _CHILDREN
        self._children = range(self._rank * _CHILDREN + 1, min((self._rank + 1) * _CHILDREN + 1, self._size))
        self._deadline = 0.0
        # The first rank that was lost, and whether it was late.
        self._lost = _NOBODY, 0
        self._failure: tuple[int, str] = self._rank, "it has closed its connections"

    def gather(self, own: Sequence[bytes], timeout: float) -> list[bytes]:
        """Give rank 0 each rank's one message."""
        return self._call(self._gather, own, timeout)

    def scatter(self, messages: Sequence[bytes], timeout: float) -> list[bytes]:
        """Give each rank its own of rank 0's messages."""
        return self._call(self._scatter, messages, timeout)

    def broadcast(self, own: Sequence[bytes], timeout: float) -> list[bytes]:
        """Give each rank rank 0's one message."""
        return self._call(self._broadcast, own, timeout)

    def close(self) -> None:
        """Drop the connections, so that a rank which still waits for this one fails at once."""
        self._group = None

    def _call(
        self, operation: Callable[[Any, Sequence[bytes]], list[bytes]], messages: Sequence[bytes], timeout: float
    ) -> list[bytes]:
        if self._group is not None:
            self._deadline = time.monotonic() + timeout
            try:
                return operation(self._group, messages)
            except RuntimeError:
                rank, late = self._lost
            cause = f"it did not answer within {timeout:g} s" if late else "it has died, or has given up on a rank"
            if rank == _NOBODY:
                rank, cause = self._rank, "it has lost its connection to another rank"
            self._failure = rank, f"{cause}; restart the job, which resumes from the last whole commit"
            self.close()
        raise RankLost(*self._failure)

    def _gather(self, group: Any, own: Sequence[bytes]) -> list[bytes]:
        (message,) = own
        width = self._down(group, self._width(*self._up(group, len(message) if self._rank else 0)))
        frame, step = self._tensor(_frame(message, width)), _LENGTH_BYTES + width
        if self._rank:
            group.gather([], [frame], self._options.GatherOptions()).wait()
            if len(message) > width:
                self._finish([self._send(group, 0, bytearray(message[width:]), _TAILS_TAG)])
            return []
        frames = bytearray(self._size * step)
        group.gather([list(self._tensor(frames).split(step))], [frame], self._options.GatherOptions()).wait()
        parts = [_unframe(memoryview(frames)[start : start + step]) for start in range(step, len(frames), step)]
        self._finish([self._receive(group, rank, tail, _TAILS_TAG) for rank, (_, tail) in enumerate(parts, 1) if tail])
        return [message, *(head + tail for head, tail in parts)]

    def _scatter(self, group: Any, messages: Sequence[bytes]) -> list[bytes]:
        lengths = [len(message) for message in messages[1:]]
        width = self._down(group, self._width(max(lengths, default=0), sum(lengths)))
        frame = bytearray(_LENGTH_BYTES + width)
        if self._rank:
            group.scatter([self._tensor(frame)], [], self._options.ScatterOptions()).wait()
            head, tail = _unframe(memoryview(frame))
            self._finish([self._receive(group, 0, tail, _TAILS_TAG)] if tail else [])
            return [head + tail]
        frames = self._tensor(bytearray().join(_frame(message, width) for message in messages)).split(len(frame))
        group.scatter([self._tensor(frame)], [list(frames)], self._options.ScatterOptions()).wait()
        tails = ((rank, bytearray(it[width:])) for rank, it in enumerate(messages) if rank and len(it) > width)
        self._finish([self._send(group, rank, tail, _TAILS_TAG) for rank, tail in tails])
        return [messages[0]]

    def _broadcast(self, group: Any, own: Sequence[bytes]) -> list[bytes]:
        self._up(group, 0)
        size = self._down(group, len(own[0]))
        message = bytearray(size if self._rank else own[0])
        if size:
            group.broadcast([self._tensor(message)], self._options.BroadcastOptions()).wait()
        return [bytes(message)]

    def _width(self, longest: int, total: int) -> int:
        return min(longest, 2 * total // (self._size - 1))

    def _up(self, group: Any, length: int) -> tuple[int, int]:
        """Return the longest and the total of the lengths of this rank and those below it."""
        heard = self._hear(group, self._children, 2)
        longest, total = max([length, *(it[0] for it in heard)]), length + sum(it[1] for it in heard)
        self._tell(group, [self._parent] if self._rank else [], longest, total)
        return longest, total

    def _down(self, group: Any, number: int) -> int:
        """Return rank 0's number. If a rank has been lost, tell all who can still hear, and fail."""
        for (heard,) in self._hear(group, [self._parent] if self._rank else [], 1):
            number = heard
        self._tell(group, self._children, number)
        if self._lost[0] != _NOBODY:
            raise RuntimeError
        return number

    def _hear(self, group: Any, ranks: Sequence[int], count: int) -> list[list[int]]:
        buffers = {rank: bytearray(8 * (count + 2)) for rank in ranks}
        heard = []
        for rank in self._wait([self._receive(group, rank, it, _NUMBERS_TAG) for rank, it in buffers.items()]):
            *numbers, lost, late = memoryview(buffers[rank]).cast("q").tolist()
            self._note_loss(lost, late)
            heard.append(numbers)
        return heard

    def _tell(self, group: Any, ranks: Sequence[int], *numbers: int) -> None:
        message = bytearray(array("q", (*numbers, *self._lost)))
        self._wait([self._send(group, rank, message, _NUMBERS_TAG) for rank in ranks])

    def _send(self, group: Any, rank: int, message: bytearray, tag: int) -> tuple[int, Any]:
        return self._start(group.send, rank, message, tag)

    def _receive(self, group: Any, rank: int, buffer: bytearray, tag: int) -> tuple[int, Any]:
        return self._start(group.recv, rank, buffer, tag)

    def _start(self, transfer: Callable[..., Any], rank: int, buffer: bytearray, tag: int) -> tuple[int, Any]:
        try:
            return rank, transfer([self._tensor(buffer)], rank, tag)
        except RuntimeError:
            self._note_loss(rank, 0)
            return rank, None

    def _wait(self, transfers: list[tuple[int, Any]]) -> list[int]:
        """Return the ranks whose transfers have finished. It goes on past a failure, so that none is left waiting."""
        done = []
        for rank, work in transfers:
            try:
                # The extra 0.01 s is there because gloo takes a timeout of 0 to mean no timeout.
                if work and work.wait(timedelta(seconds=max(self._deadline - time.monotonic(), 0) + 0.01)):
                    done.append(rank)
            except RuntimeError:
                self._note_loss(rank, time.monotonic() >= self._deadline)
        return done

    def _finish(self, transfers: list[tuple[int, Any]]) -> None:
        if len(self._wait(transfers)) < len(transfers):
            raise RuntimeError

    def _note_loss(self, rank: int, late: int) -> None:
        if self._lost[0] == _NOBODY:
            self._lost = rank, int(late)

    def _tensor(self, buffer: bytearray) -> Any:
        return self._torch.frombuffer(buffer, dtype=self._torch.uint8)


def _frame(message: bytes, width: int) -> bytearray:
    return bytearray(len(message).to_bytes(_LENGTH_BYTES, "little") + message[:width].ljust(width, b"\0"))


def _unframe(frame: memoryview) -> tuple[bytes, bytearray]:
    """Return the head of a frame's message, and a buffer for its tail."""
    length = int.from_bytes(frame[:_LENGTH_BYTES], "little")
    head = bytes(frame[_LENGTH_BYTES : _LENGTH_BYTES + length])
    return head, bytearray(length - len(head))
