"""Exceptions, grouped by what the caller can do, and warnings."""

import sys
import warnings
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """The base of every exception that lastgood raises."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the native cause, so that the exception can travel from a worker process.
        return type(self), self.args


class UsageError(Error, ValueError):
    """The call or its input is wrong."""


class UnsupportedValueError(UsageError, TypeError):
    """A value cannot be stored. The message gives its path in the state."""


class MismatchError(UsageError):
    """The checkpoint does not fit the state that it should be restored into. Nothing was changed."""


class NotFoundError(Error, LookupError):
    """The run, step or name that was asked for is not there."""


class UnavailableError(Error):
    """The disk or the system is in the way. Clear it and try again."""


class LockedError(UnavailableError):
    """Another process is writing the run."""


class MemoryLimitError(UnavailableError):
    """A memory counter's limit would be passed."""


class DependencyError(UnavailableError, ImportError):
    """An optional package is not installed, or its version does not fit."""


class ClosedError(Error):
    """The run is closed, its folder is gone, or it belongs to the process that this one was forked from."""


class DamageError(Error):
    """Stored data is damaged."""


class GuardError(Error):
    """A guard has met a fault that going back does not get past."""


class RunWarning(UserWarning):
    """The category of every warning that lastgood gives."""


def warn(messages: Iterable[str]) -> None:
    """Warn at the caller's line, however deep in the package, or in one of its hooks in torch, this is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("lastgood", "torch"):
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(message, RunWarning, stacklevel=level)
