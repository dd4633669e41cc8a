"""Tracks the training loop's step, so that watchers and loaders can number steps without being told."""

import contextlib
import sys
import weakref
from collections.abc import Mapping
from typing import Any, Protocol

from . import _native
from ._batches import Ledger
from ._errors import Error


class Listener(Protocol):
    def _resumed(self) -> None: ...
    def _committing(self, step: int) -> None: ...
    def remove(self) -> None: ...


class Progress:
    """Remembers the step and the loader that were last passed to `resume`, `log` or `commit`."""

    def __init__(self, books: _native.Books) -> None:
        self.books = books
        # The first is that of the loader whose batches are noted.
        self._ledgers: list[Ledger] = []
        self.step: int | None = None
        self.restored = False
        self.listeners: list[Listener] = []
        # The guard of the loop that is running, and the rerun that this process is part of.
        self.guarding: Any = None
        self.rerun: Any = None
        self._loader: weakref.ref[Any] | None = None

    @property
    def loader(self) -> Any:
        """The first `Loader` in the state, or None."""
        return self._loader() if self._loader else None

    def resumed(self, step: int | None, state: Mapping[Any, Any]) -> None:
        self.step, self.restored = step or 0, step is not None
        self.follow(state)
        for ledger in self._ledgers:
            ledger.restart(self.step)
        for listener in self.listeners:
            listener._resumed()
        if self.rerun:
            self.rerun.resumed(state)

    def logged(self, step: int, values: Mapping[str, Any]) -> None:
        self.reached(step)
        if self.guarding and self.guarding.name in values:
            value = values[self.guarding.name]
            # A guard must judge a step before the next begins, so this waits for the device.
            self.guarding.take(step, value if type(value) is float else float(value.item()))
        if self.rerun:
            self.rerun.logged(step)

    def reached(self, step: int) -> None:
        """Note that the batches taken so far belong to this step or earlier ones."""
        self.step = step
        if self._ledgers:
            self._ledgers[0].settle(step)

    def committing(self, step: int, state: Mapping[Any, Any]) -> None:
        self.reached(step)
        self.follow(state)
        for listener in self.listeners:
            listener._committing(step)

    def closing(self, failed: bool) -> None:
        if self.rerun:
            self.rerun.closing(failed)
        for listener in list(self.listeners):
            listener.remove()
        if failed and self._ledgers and self.step is not None:
            # The batch that raised the exception is the one most worth knowing. Closing reports any failure.
            with contextlib.suppress(Error):
                self._ledgers[0].settle(self.step + 1)
        while self._ledgers:
            self._ledgers.pop().detach()

    def follow(self, state: Mapping[Any, Any]) -> None:
        """Keep the books of the loaders among the state's values, under their keys."""
        module = sys.modules.get("lastgood.torch._loader")
        loaders = {str(key): it for key, it in state.items() if isinstance(it, module.Loader)} if module else {}
        ledgers = [loader._ledger for loader in loaders.values()]
        if ledgers and ledgers != self._ledgers:
            for ledger in self._ledgers:
                ledger.detach()
            self._ledgers, self._loader = ledgers, weakref.ref(next(iter(loaders.values())))
            for name, ledger in zip(loaders, ledgers, strict=True):
                ledger.attach(self.books, name, ledger is ledgers[0], self.rerun and self.rerun.parent)
                ledger.restart(self.step or 0)
            ledgers[0].before_batch = self.rerun and self.rerun.next_step_begins
