"""The inside of `lastgood rerun`: it gives the script a fork, watches one step, and then ends the process."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from ._errors import UsageError
from ._frameworks import is_torch

_VARIABLE = "LASTGOOD_RERUN"


def orders(places: list[str]) -> dict[str, Any] | None:
    """Return what `lastgood rerun` has asked of a writer of these folders and URLs, if it has started this process."""
    if not (text := os.environ.get(_VARIABLE)) or not places:
        return None
    given: dict[str, Any] = json.loads(text)
    if not set(places) & set(given["originals"]):
        raise UsageError(f"lastgood rerun is recomputing {given['originals'][0]}, and this command writes {places[0]}")
    return given


class Rerun:
    """A step ends when the loop commits it, as `stop_requested` asks. Failing that, it ends as the next begins."""

    def __init__(self, run: Any, given: dict[str, Any], original: Any) -> None:
        # The original is given for a step before its first checkpoint, where there is no fork to inherit from it.
        self._original, self.parent = original, original and original._progress.books
        self._run, self._given, self.step = run, given, int(given["step"])
        self._state: Mapping[Any, Any] | None = None
        self.watcher: Any = None
        self._awaits_log: bool = given["is_logged"] and run.rank == 0
        self._is_ending = False
        # One that pauses or stops would keep the step from being reached.
        if run.rank == 0:
            run.unwatch()
        self._answer(resumable=False)

    @property
    def is_done(self) -> bool:
        """Whether the step's update has been made."""
        return bool(self.watcher.step > self.step if self.watcher else (self._run._progress.step or 0) >= self.step)

    def resumed(self, state: Mapping[Any, Any]) -> None:
        self._state = state
        modules = {str(key): it for key, it in state.items() if is_torch(it, "nn.Module")}
        if modules and not self.watcher:
            optimizers = [it for it in state.values() if is_torch(it, "optim.Optimizer")]
            self.watch(modules, optimizers[-1] if len(optimizers) > 1 else None)

    def watch(self, modules: dict[str, Any], optimizer: Any) -> None:
        from .torch._rewatch import StepWatcher

        if self.watcher:
            self.watcher.remove()
        self.watcher = StepWatcher(self._run, modules, optimizer, self._given, self.next_step_begins)

    def leave_commits_to_the_loop(self) -> None:
        """Say that the state which was resumed is not the live one."""
        self._state = None

    def logged(self, step: int) -> None:
        self._awaits_log &= step < self.step
        if step > self.step:
            self._end(resumable=False)
        elif step == self.step and not self.watcher and self._state is not None and self._run.world_size == 1:
            # Without a model to watch, nothing shows that the next step has begun until it has changed the state.
            self._commit()

    def next_step_begins(self) -> None:
        if self.is_done and not self._awaits_log and self._state is not None:
            self._commit()
            self._end(resumable=False)

    def committed(self, step: int, pending: Any) -> None:
        if step >= self.step and not self._is_ending:
            if pending is not None:
                pending.wait()
            self._end(resumable=step == self.step)

    def closing(self, failed: bool) -> None:
        if not self._is_ending:
            if self.is_done and not failed:
                self._commit()
                self._end(resumable=False)
            self._answer(resumable=False)

    def _commit(self) -> None:
        if self._state is not None:
            self._is_ending = True
            self._run.commit(self.step, self._state)
            self._is_ending = False

    def _answer(self, resumable: bool) -> None:
        found: dict[str, Any] = self.watcher.findings() if self.watcher else {"began": self.is_done, "all_values": True}
        found["unwatched"] = not self.watcher and "jax" in sys.modules
        text = json.dumps({**found, "resumable": resumable})
        Path(self._given["answers"], str(self._run.rank)).write_text(text)

    def _end(self, resumable: bool) -> NoReturn:
        self._is_ending = True
        self._answer(resumable)
        self._run.close()
        sys.stdout.flush()
        sys.stderr.flush()
        # Nothing below the loop may run, not even a `finally`: it could publish a model or write over a file.
        os._exit(0)
