"""Checks of the arguments that many calls share."""

import operator
import os
from typing import SupportsIndex

from ._errors import UsageError

StrPath = str | os.PathLike[str]


def path_of(path: StrPath, what: str) -> str:
    """Return a path with `~` expanded, or refuse it as `what`."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"{what} must be a str or a Path, not {path!r}")
    return os.path.expanduser(path)


def attempt_id(attempt: int | None) -> int | None:
    """Check the `attempt` argument of a call that reads a timeline."""
    return None if attempt is None else whole(attempt, "an attempt", most=2**32 - 1)


def rank_id(rank: int) -> int:
    """Check a `rank` argument."""
    return whole(rank, "a rank", most=2**32 - 1)


def whole(value: SupportsIndex, what: str, least: int = 0, most: int = 2**63 - 1) -> int:
    """Return `value` as an int, or refuse it as `what`."""
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or not least <= number <= most:
        raise UsageError(f"{what} must be a whole number from {least} to {most}, not {value!r}")
    return number
