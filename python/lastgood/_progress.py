"""Tracks the training loop's step, so that a watcher can number steps without being told."""

import sys
import weakref
from collections.abc import Mapping
from typing import Any, Protocol


class Listener(Protocol):
    def _resumed(self) -> None: ...
    def _committing(self, step: int) -> None: ...
    def remove(self) -> None: ...


class Progress:
    """Remembers the step and the loader that were last passed to `resume`, `log` or `commit`."""

    def __init__(self) -> None:
        self.step: int | None = None
        self.restored = False
        self.listeners: list[Listener] = []
        self._loader: weakref.ref[Any] | None = None

    @property
    def loader(self) -> Any:
        """The first `Loader` in the state, or None."""
        return self._loader() if self._loader else None

    def resumed(self, step: int | None, state: Mapping[Any, Any]) -> None:
        self.step, self.restored = step or 0, step is not None
        self._find_loader(state)
        for listener in self.listeners:
            listener._resumed()

    def committing(self, step: int, state: Mapping[Any, Any]) -> None:
        self.step = step
        self._find_loader(state)
        for listener in self.listeners:
            listener._committing(step)

    def closing(self) -> None:
        for listener in list(self.listeners):
            listener.remove()

    def _find_loader(self, state: Mapping[Any, Any]) -> None:
        if module := sys.modules.get("lastgood.torch._loader"):
            loaders = (weakref.ref(value) for value in state.values() if isinstance(value, module.Loader))
            self._loader = next(loaders, self._loader)
