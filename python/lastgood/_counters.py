"""Memory counters."""

from typing import Literal, NamedTuple

from . import _native
from ._errors import whole

Group = Literal["host", "device"]


class Usage(NamedTuple):
    """A counter's reading, in bytes. `limit` is None if there is none."""

    used: int
    peak: int
    limit: int | None


class Counters:
    """Used bytes, a peak and a limit for each device id and for the groups "host" and "device".

    The store charges its own buffers to "host", so a limit there bounds the store too.
    """

    def __init__(self, run: _native.Run) -> None:
        self._run = run

    def set_limit(self, counter: int | Group, size: int | None) -> None:
        """Limit a device or a group to `size` bytes. None, 0 or less removes the limit."""
        self._run.counters().set_limit(counter, whole(size or 0, "a limit", least=-(2**63)))

    def check(self, device: int, group: Group, size: int) -> None:
        """Raise as `reserve` would, but change nothing."""
        self._run.counters().check(*_amount(device, group, size))

    def reserve(self, device: int, group: Group, size: int) -> None:
        """Add `size` bytes to the device and the group, or raise `MemoryLimitError` and add to neither."""
        self._run.counters().reserve(*_amount(device, group, size))

    def release(self, device: int, group: Group, size: int) -> None:
        """Give back `size` reserved bytes."""
        self._run.counters().release(*_amount(device, group, size))

    def usage(self, counter: int | Group) -> Usage:
        """Read a device's or a group's counter."""
        return Usage(*self._run.counters().usage(counter))


def _amount(device: int, group: str, size: int) -> tuple[int, str, int]:
    return whole(device, "a device's id", most=2**32 - 1), str(group), whole(size, "a size")
