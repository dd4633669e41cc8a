"""Memory counters."""

from typing import Literal

from . import _native
from ._arguments import whole
from ._results import Usage

Group = Literal["host", "device"]


class Counters:
    """`run.counters`: used bytes, a peak and a limit for each device id and for the groups "host" and "device".

    The store charges its own buffers to "host", so a limit there bounds the store too.
    """

    def __init__(self, run: _native.Run) -> None:
        self._run = run

    def set_limit(self, counter: int | Group, size_bytes: int | None) -> None:
        """Limit a device or a group to `size_bytes`. None, 0 or less removes the limit."""
        self._run.counters().set_limit(counter, whole(size_bytes or 0, "a limit", least=-(2**63)))

    def check(self, device: int, group: Group, size_bytes: int) -> None:
        """Raise as `reserve` would, but change nothing."""
        self._run.counters().check(*_amount(device, group, size_bytes))

    def reserve(self, device: int, group: Group, size_bytes: int) -> None:
        """Add `size_bytes` to the device and the group, or raise `MemoryLimitError` and add to neither."""
        self._run.counters().reserve(*_amount(device, group, size_bytes))

    def release(self, device: int, group: Group, size_bytes: int) -> None:
        """Give back what was reserved."""
        self._run.counters().release(*_amount(device, group, size_bytes))

    def usage(self, counter: int | Group) -> Usage:
        """Read a device's or a group's counter."""
        used, peak, limit = self._run.counters().usage(counter)
        return Usage(used_bytes=used, peak_bytes=peak, limit_bytes=limit)


def _amount(device: int, group: str, size_bytes: int) -> tuple[int, str, int]:
    return whole(device, "a device's id", most=2**32 - 1), str(group), whole(size_bytes, "a size")
