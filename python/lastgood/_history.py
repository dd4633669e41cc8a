"""A run's calls for logging numbers and media, and for reading them back."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _media, _native
from ._arguments import attempt_id, name_of, rank_id, whole
from ._awaited import Awaited, held
from ._errors import UsageError, warn
from ._frameworks import is_jax, is_torch
from ._media.base import Stored
from ._progress import Progress

_FLOAT = frozenset([float])
_MOST_DEPTH = 16


class History:
    """The part of `Run` that holds what is logged."""

    _native: _native.Run
    _progress: Progress
    _awaited: Awaited

    def log(self, step: int, values: Mapping[str, Any], *, gauge: bool = False) -> None:
        """Log values for a step. They are durable within a second.

        A value is a number, a tensor of one element, a text, a PIL image, a matplotlib figure, or an `Image`,
        `Histogram`, `Table` or `Audio`. In a nested dict, the keys are joined by `/`. A call that is refused
        logs nothing. One of JAX's arrays is logged once the device has computed it, without waiting for that.

        After a resume, repeated steps are compared with their old numbers. Pass `gauge=True` for
        timings and the like, which need not repeat.
        """
        media, is_awaited = None, self._awaited.thread is not None
        if type(values) is not dict or not _FLOAT.issuperset(map(type, values.values())):
            values, media = _sorted(values)
            is_awaited = is_awaited or any(type(value) is not float for value in values.values())
        try:
            if is_awaited:
                # This refuses what the later call would.
                earlier, _ = self._native.log(step, {}, gauge)
                names = {name_of(name, "a scalar's name"): value for name, value in values.items()}
                messages, pause = self._awaited.add(step, names, gauge)
                messages += earlier
            else:
                messages, pause = self._native.log(step, values, gauge)
        except (TypeError, OverflowError, UnicodeError):
            whole(step, "a step")
            raise UsageError(f"the names of scalars must be strings, and these are {list(values)!r}") from None
        if media:
            for name, stored in media.items():
                self._native.media().log(step, name, *stored)
        self._progress.logged(step, values)
        if messages:
            warn(messages)
        if pause:
            self._native.debugger().end_step()

    def scalars(
        self, name: str, *, rank: int = 0, attempt: int | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Return a scalar's steps, ascending and each once, and its values."""
        self._await_logs()
        steps, values = self._native.scalars(name_of(name, "a scalar's name"), attempt_id(attempt), rank_id(rank))
        signed = np.frombuffer(steps, np.int64)
        # Rust and imports can store steps that only an unsigned integer holds.
        fits = not signed.size or signed[-1] >= 0
        return signed if fits else np.frombuffer(steps, np.uint64), np.frombuffer(values, np.float64)

    def scalar_names(self, *, rank: int = 0, attempt: int | None = None) -> list[str]:
        """List the names of the timeline's scalars."""
        self._await_logs()
        return self._native.scalar_names(attempt_id(attempt), rank_id(rank))

    def media(
        self, name: str, step: int | None = None, *, rank: int = 0, attempt: int | None = None
    ) -> list[tuple[int, Any]]:
        """List the steps and the values of a name's texts, images or the like, or only that of `step`."""
        step = None if step is None else whole(step, "a step")
        found = self._native.media().read(name_of(name, "a name"), step, attempt_id(attempt), rank_id(rank))
        return [(at, _media.read(name, Stored(kind, caption, data))) for at, kind, caption, data in found]

    def media_names(self, *, rank: int = 0, attempt: int | None = None) -> list[str]:
        """List the names of the timeline's texts, images and the like."""
        return self._native.media().names(attempt_id(attempt), rank_id(rank))

    def machine(
        self, *, rank: int = 0, attempt: int | None = None
    ) -> dict[str, tuple[NDArray[np.int64], NDArray[np.float64]]]:
        """Return the samples of the machine's load by name, each as `scalars` gives them."""
        names = self._progress.books.machine_names(attempt_id(attempt), rank_id(rank))
        return {title: self.scalars(name, rank=rank, attempt=attempt) for title, name in names}

    def _await_logs(self) -> None:
        if messages := self._awaited.wait():
            warn(messages)


def _sorted(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Stored]]:
    """Return the numbers and the media among the values, each by its name."""
    if not isinstance(values, Mapping):
        raise UsageError(f'log takes a step and a dict, such as {{"loss": loss}}, not a {type(values).__name__}')
    numbers, media = {}, {}
    for name, value in _leaves(values):
        if is_jax(value):
            numbers[name] = held(name, value)
        elif isinstance(value, int | float) or is_torch(value) or (stored := _media.as_media(value)) is None:
            numbers[name] = _number(name, value)
        else:
            _native.Media.check(name_of(name, "a name"), stored.caption, len(stored.data))
            media[name] = stored
    return numbers, media


def _leaves(values: Mapping[Any, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[Any, Any]]:
    for key, value in values.items():
        name = f"{prefix}{key}" if prefix else key
        if isinstance(value, Mapping) and depth < _MOST_DEPTH:
            yield from _leaves(value, f"{name}/", depth + 1)
        else:
            yield name, value


def _number(name: str, value: Any) -> float:
    try:
        # `item` also takes a tensor that needs a gradient, without torch's warning.
        number = value.item() if hasattr(value, "item") else value
        return float(number.__float__())
    except (AttributeError, OverflowError, RuntimeError, TypeError, ValueError):
        advice = "wrap it in lastgood.Image, Histogram, Table or Audio"
        if isinstance(value, Mapping):
            advice = f"dicts may be nested {_MOST_DEPTH} deep"
        raise UsageError(
            f"cannot log {name!r}: it is a {type(value).__name__} that is not one number; {advice}"
        ) from None
