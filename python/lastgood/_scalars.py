"""A run's calls for logging numbers and reading them back."""

from collections.abc import Mapping
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import attempt_id, name_of, rank_id, whole
from ._errors import UsageError, warn
from ._progress import Progress

_FLOAT = frozenset([float])


class Scalars:
    """The part of `Run` that holds scalars."""

    _native: _native.Run
    _progress: Progress

    def log(self, step: int, values: Mapping[str, SupportsFloat], *, gauge: bool = False) -> None:
        """Log numbers, or tensors of one element, for a step. They are durable within a second.

        After a resume, repeated steps are compared with their old values. Pass `gauge=True` for
        timings and the like, which need not repeat.
        """
        if type(values) is not dict or not _FLOAT.issuperset(map(type, values.values())):
            values = _numbers(values)
        try:
            messages, pause = self._native.log(step, values, gauge)
        except (TypeError, OverflowError, UnicodeError):
            whole(step, "a step")
            raise UsageError(f"the names of scalars must be strings, and these are {list(values)!r}") from None
        self._progress.logged(step, values)
        if messages:
            warn(messages)
        if pause:
            self._native.debugger().end_step()

    def scalars(
        self, name: str, *, rank: int = 0, attempt: int | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Return a scalar's steps, ascending and each once, and its values."""
        steps, values = self._native.scalars(name_of(name, "a scalar's name"), attempt_id(attempt), rank_id(rank))
        signed = np.frombuffer(steps, np.int64)
        # Rust and imports can store steps that only an unsigned integer holds.
        fits = not signed.size or signed[-1] >= 0
        return signed if fits else np.frombuffer(steps, np.uint64), np.frombuffer(values, np.float64)

    def scalar_names(self, *, rank: int = 0, attempt: int | None = None) -> list[str]:
        """List the names of the timeline's scalars."""
        return self._native.scalar_names(attempt_id(attempt), rank_id(rank))


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    if not isinstance(values, Mapping):
        raise UsageError(f'log takes a step and a dict, such as {{"loss": loss}}, not a {type(values).__name__}')
    numbers = {}
    for name, value in values.items():
        try:
            # `item` also takes a tensor that needs a gradient, without torch's warning.
            number = value.item() if hasattr(value, "item") else value
            numbers[name] = number.__float__()
        except (AttributeError, OverflowError, RuntimeError, TypeError, ValueError):
            raise UsageError(f"cannot log {name!r}: it is a {type(value).__name__} that is not one number") from None
    return numbers
