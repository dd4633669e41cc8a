"""Where the training loop stands, so that a watcher can number steps without being told."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping
from typing import Any, Protocol


class Follower(Protocol):
    def _resumed(self) -> None: ...
    def _committing(self, step: int) -> None: ...
    def remove(self) -> None: ...


class Progress:
    """What a run's `resume`, `log` and `commit` have shown of the loop."""

    def __init__(self) -> None:
        self.step: int | None = None
        self.restored = False
        self.followers: list[Follower] = []
        self._loader: weakref.ref[Any] | None = None

    @property
    def loader(self) -> Any:
        """The first `Loader` in the state, or None."""
        return self._loader() if self._loader else None

    def resumed(self, step: int | None, state: Mapping[Any, Any]) -> None:
        self.step, self.restored = step or 0, step is not None
        self._find_loader(state)
        for follower in self.followers:
            follower._resumed()

    def committing(self, step: int, state: Mapping[Any, Any]) -> None:
        self.step = step
        self._find_loader(state)
        for follower in self.followers:
            follower._committing(step)

    def closing(self) -> None:
        for follower in list(self.followers):
            follower.remove()

    def _find_loader(self, state: Mapping[Any, Any]) -> None:
        if module := sys.modules.get("lastgood.torch._loader"):
            loaders = (weakref.ref(value) for value in state.values() if isinstance(value, module.Loader))
            self._loader = next(loaders, self._loader)
