"""Checks the arguments that many calls take. `what` is the name that an error message gives the argument."""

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
    return os.path.expanduser(_path_text(path, what))


def local_path(path: StrPath, what: str) -> str:
    """Return a path as it is, unless it is a URL. Call this before `Path` or `abspath` can take one for a folder."""
    if _URL.match(text := _path_text(path, what)):
        raise UsageError(f"{what} must be on a mounted file system, and {text!r} is a URL")
    return text


def _path_text(path: StrPath, what: str) -> str:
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
    """Return a string that Rust can take, or refuse it as `what`."""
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
