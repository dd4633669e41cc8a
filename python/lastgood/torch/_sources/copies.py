"""Gives each epoch of a stream a fresh copy of its source, so that no epoch depends on what is not saved."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from ..._errors import UsageError
from ..._order import words
from .. import _seeding
from .fingerprint import fingerprint

# An array or a container with more elements than this is taken for data, and not for state.
_LARGE = 1024
_DEPTH = 4


class Called:
    """A function that returns the samples, as a source."""

    def __init__(self, function: Callable[[], Iterable[Any]]) -> None:
        self._function = function

    def __iter__(self) -> Iterator[Any]:
        return iter(self._function())


class Once:
    """An iterator as a source. It can start again only while no more than its first `kept` samples have been read."""

    def __init__(self, samples: Iterator[Any], kept: int) -> None:
        self._samples, self._kept = samples, kept
        self._head: list[Any] | None = []

    def __iter__(self) -> Iterator[Any]:
        if self._head is None:
            raise UsageError(
                "a generator can be read only once, and the loader needs it again, for another epoch or an earlier "
                "step; give the Loader the generator's function instead"
            )
        yield from self._head
        for sample in self._samples:
            self._head = [*self._head, sample] if self._head is not None and len(self._head) < self._kept else None
            yield sample

    def __deepcopy__(self, _: object) -> "Once":
        return self


def saves_its_place(source: Any) -> bool:
    return hasattr(source, "state_dict") and hasattr(source, "load_state_dict")


def fresh(source: Any, epoch: int) -> Any:
    shared: dict[int, Any] = {}
    for part in _parts(source, _DEPTH):
        if isinstance(part, np.ndarray | torch.Tensor) and np.prod(part.shape) > _LARGE:
            shared[id(part)] = part
        elif type(part) in (list, dict, tuple) and len(part) > _LARGE:
            shared[id(part)] = copy.copy(part)
    try:
        source = copy.deepcopy(source, shared)
    except Exception:
        # It holds something that has no copy, such as a lock or a connection.
        return _in_epoch(copy.copy(source), epoch)
    if epoch and not hasattr(source, "set_epoch") and not saves_its_place(source):
        # Or every epoch would draw the same numbers.
        for generator in filter(_seeding.is_generator, _parts(source, _DEPTH)):
            _seeding.reseed(generator, words(b"copy", fingerprint(_seeding.get_state(generator)), epoch)[0])
    return _in_epoch(source, epoch)


def _in_epoch(source: Any, epoch: int) -> Any:
    if hasattr(source, "set_epoch"):
        source.set_epoch(epoch)
    return source


def _parts(value: Any, depth: int) -> Iterator[Any]:
    yield value
    if type(value) in (list, tuple):
        members = value
    elif callable(value) and not isinstance(value, Iterable):
        return
    else:
        members = (value if type(value) is dict else getattr(value, "__dict__", {})).values()
    for member in members if depth and len(members) <= _LARGE else ():
        yield from _parts(member, depth - 1)
