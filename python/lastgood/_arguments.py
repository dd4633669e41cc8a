"""Checks of the arguments that many calls share."""

import operator
import os
import re
from typing import SupportsIndex

from ._errors import UsageError

StrPath = str | os.PathLike[str]

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


def path_of(path: StrPath, what: str) -> str:
    """Return a path with `~` expanded, or refuse it as `what`."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"{what} must be a str or a Path, not {path!r}")
    return os.path.expanduser(_spelled(path, what))


def local_path(path: StrPath, what: str) -> str:
    """Return a path as it is, or refuse it as `what`. Call it before `Path` or `abspath` makes a folder of a URL."""
    if _URL.match(text := _spelled(path, what)):
        raise UsageError(f"{what} must be on a mounted file system, and {text!r} is a URL")
    return text


def _spelled(path: StrPath, what: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{what} must be a str or a Path, not {path!r}")
    text = os.fsdecode(path)
    try:
        if b"\0" in os.fsencode(text):
            raise UsageError(f"{what} cannot hold a NUL character, as {text!r} does")
    except UnicodeEncodeError:
        raise UsageError(f"{what} has a character that no file's name can hold: {text!r}") from None
    return text


def name_of(name: object, what: str) -> str:
    """Return a string that the library can take, or refuse it as `what`."""
    if not isinstance(name, str) or name.encode(errors="replace").decode() != name:
        raise UsageError(f"{what} must be a str of valid Unicode, not {name!r}")
    return name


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
