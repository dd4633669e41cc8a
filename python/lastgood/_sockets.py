"""Connects the processes of `jax.distributed`, each to process 0, over TCP. JAX's coordinator tells them the port."""

import contextlib
import itertools
import secrets
import socket
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from ._channel import RankLost
from ._errors import UnavailableError

_SECRET_BYTES, _NUMBER_BYTES = 16, 8
_HELLO_SECONDS = 10
# Every process opens its runs in the same order.
_openings = itertools.count()


def job() -> Any:
    """Return the state of `jax.distributed` if it has several processes, and otherwise None."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return state if state is not None and state.client is not None and state.num_processes > 1 else None


class Channel:
    """As the channel over gloo. `peers` has a socket for each rank that this one talks to."""

    def __init__(self, rank: int, peers: dict[int, socket.socket]) -> None:
        self._rank, self._peers = rank, dict(sorted(peers.items()))

    def gather(self, own: Sequence[bytes], timeout: float) -> list[bytes]:
        if self._rank:
            return self._with_each(timeout, lambda _, peer: _send(peer, own[0]))
        return [own[0], *self._with_each(timeout, lambda _, peer: _receive(peer))]

    def scatter(self, messages: Sequence[bytes], timeout: float) -> list[bytes]:
        if self._rank:
            return self._with_each(timeout, lambda _, peer: _receive(peer))
        return [messages[0], *self._with_each(timeout, lambda rank, peer: _send(peer, messages[rank]))]

    def broadcast(self, own: Sequence[bytes], timeout: float) -> list[bytes]:
        return self.scatter([*own] * (len(self._peers) + 1), timeout)

    def close(self) -> None:
        for peer in self._peers.values():
            _close(peer)

    def _with_each(self, timeout: float, step: Callable[[int, socket.socket], bytes | None]) -> list[bytes]:
        """A failure is raised only at the end, so that no other rank is left waiting."""
        deadline, messages, lost = time.monotonic() + timeout, [], []
        for rank, peer in self._peers.items():
            try:
                peer.settimeout(max(deadline - time.monotonic(), 0.01))
                messages.append(step(rank, peer))
            except OSError as error:
                late = isinstance(error, TimeoutError)
                cause = f"it did not answer within {timeout:g} s" if late else "it has died, or has given up on a rank"
                lost.append(RankLost(rank, f"{cause}; restart the job, which resumes from the last whole commit"))
                _close(peer)
        if lost:
            raise lost[0]
        return [message for message in messages if message is not None]


class Ranks:
    """As the ranks over gloo. Every process must create it at the same point."""

    def __init__(self, timeout: float, advice: str) -> None:
        state, key = job(), f"lastgood/{next(_openings)}"
        self.rank, self.world_size = int(state.process_id), int(state.num_processes)
        host = state.coordinator_address.rpartition(":")[0].strip("[]")
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self._peers: list[dict[int, socket.socket]] = [{}, {}, {}]
        try:
            (self._connect if self.rank else self._accept)(state.client, key, host)
        except (OSError, RuntimeError) as error:
            missing = 0 if self.rank else min(set(range(1, self.world_size)) - set(self._peers[-1]), default=0)
            for peers in self._peers:
                Channel(self.rank, peers).close()
            raise UnavailableError(f"rank {missing} has not opened the run ({error}). {advice}") from error
        self._flags, *self.channels = (Channel(self.rank, peers) for peers in self._peers)

    def any(self, flags: Sequence[object], what: str) -> list[bool]:
        """Return for each flag whether it is set on any rank."""
        try:
            gathered = self._flags.gather([bytes(map(bool, flags))], self._timeout)
            (anywhere,) = self._flags.broadcast([bytes(map(any, zip(*gathered, strict=False)))], self._timeout)
        except RankLost as lost:
            self._flags.close()
            raise UnavailableError(f"rank {lost.args[0]} has not asked for {what}: {lost.args[1]}") from None
        return list(map(bool, anywhere))

    def close(self) -> None:
        """Drop the connections, so that a rank which still waits for this one fails at once."""
        for channel in self._flags, *self.channels:
            channel.close()

    def _left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.01)

    def _accept(self, coordinator: Any, key: str, host: str) -> None:
        """It listens as the coordinator does, on every address, unless that is on loopback."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        address = host if host in ("localhost", "127.0.0.1", "::1") else ""
        with socket.create_server((address, 0), family=family, backlog=3 * self.world_size) as server:
            secret = secrets.token_bytes(_SECRET_BYTES)
            coordinator.key_value_set(key, f"{server.getsockname()[1]} {secret.hex()}")
            while any(len(peers) < self.world_size - 1 for peers in self._peers):
                server.settimeout(self._left())
                peer, _ = server.accept()
                with contextlib.suppress(OSError):
                    peer.settimeout(_HELLO_SECONDS)
                    if secrets.compare_digest(_read(peer, _SECRET_BYTES), secret):
                        rank, number = divmod(int.from_bytes(_read(peer, _NUMBER_BYTES), "little"), len(self._peers))
                        self._peers[number][rank] = _without_delay(peer)
                        continue
                peer.close()

    def _connect(self, coordinator: Any, key: str, host: str) -> None:
        port, secret = coordinator.blocking_key_value_get(key, int(1000 * self._left())).split()
        for number, peers in enumerate(self._peers):
            peers[0] = _without_delay(socket.create_connection((host, int(port)), self._left()))
            own = self.rank * len(self._peers) + number
            peers[0].sendall(bytes.fromhex(secret) + own.to_bytes(_NUMBER_BYTES, "little"))


def _without_delay(peer: socket.socket) -> socket.socket:
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return peer


def _close(peer: socket.socket) -> None:
    # This wakes a thread that is reading, and also ends a forked child's copy.
    with contextlib.suppress(OSError):
        peer.shutdown(socket.SHUT_RDWR)
    peer.close()


def _send(peer: socket.socket, message: bytes) -> None:
    peer.sendall(len(message).to_bytes(_NUMBER_BYTES, "little") + message)


def _receive(peer: socket.socket) -> bytes:
    return _read(peer, int.from_bytes(_read(peer, _NUMBER_BYTES), "little"))


def _read(peer: socket.socket, size: int) -> bytes:
    message = bytearray(size)
    left = memoryview(message)
    while left:
        if not (count := peer.recv_into(left)):
            raise ConnectionResetError
        left = left[count:]
    return bytes(message)
