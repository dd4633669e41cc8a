"""The `Run` class, with its calls for committing, resuming, forking and closing."""

from __future__ import annotations

import datetime
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from pathlib import Path
from types import TracebackType
from typing import Any

from . import _loop, _native, _ranks, _signals, _sockets, _state
from ._arguments import attempt_id, path_of, whole
from ._awaited import Awaited
from ._buckets import Buckets
from ._counters import Counters
from ._data import Datasets
from ._debugger import Debugging
from ._errors import UsageError, warn
from ._exchange import Exchange, check_key
from ._frameworks import loaded_torch
from ._guard import Guard, Guarding, Rollback, as_guard, rollbacks
from ._history import History
from ._models import Configs
from ._progress import Progress
from ._results import Attempt, Difference
from ._sessions import Sessions


class PendingCommit:
    """A commit that is being written, from `run.commit_async`. Dropping this does not cancel it."""

    def __init__(self, pending: _native.Pending) -> None:
        self._pending = pending

    def done(self) -> bool:
        """Return whether it has succeeded or failed."""
        return self._pending.done()

    def wait(self) -> None:
        """Return once it is durable, or raise its failure."""
        self._pending.wait()


class Run(History, Debugging, Datasets, Exchange):
    """A training run, from `lastgood.open`. It closes at the end of a `with` block, or at a normal exit.

    Calls that take `attempt` read the timeline as it stood when that attempt ended.
    """

    def __init__(self, native: _native.Run, ranks: _ranks.Ranks | _sockets.Ranks | None, handle_signals: bool) -> None:
        super().__init__(native)
        self._ranks = ranks
        self._awaited = Awaited(native)
        self._rank, self._world_size = (ranks.rank, ranks.world_size) if ranks else (0, 1)
        self._progress = Progress(native.books())
        self._configs = Configs(native.books())
        self._replicas = _state.Replicas(self._world_size)
        self._buckets = Buckets(native.books())
        self._stop = self._debugger.request_stop
        if handle_signals:
            _signals.listen(self._stop)
        self._ended = threading.Event()
        self._finalizer = weakref.finalize(self, _close_when_dropped, native, self._stop, self._ended, self._awaited)

    @property
    def path(self) -> Path:
        """The run's folder. For a reader of a bucket, it is the URL with one slash, which lastgood also takes."""
        return self._native.path

    @property
    def mirrored_step(self) -> int | None:
        """The step of the newest checkpoint that is durable in the mirror, or None."""
        return self._native.mirrored_step()

    @property
    def rank(self) -> int:
        """This process's rank among those that opened the run together."""
        return self._rank

    @property
    def world_size(self) -> int:
        """The number of ranks that opened the run together."""
        return self._world_size

    @property
    def stop_requested(self) -> bool:
        """Whether the loop should commit and stop.

        It is set by SIGTERM or SIGUSR1 under `handle_signals=True`, by a debugger's `terminate`, and by
        a hit with `on_hit="stop"`. With several ranks, all must read it, and all get the same answer.
        """
        return self._any(self._stop_is_due())

    @property
    def config(self) -> Any:
        """The config of the last attempt."""
        attempts = self.attempts()
        return attempts[-1].config if attempts else None

    @property
    def sessions(self) -> Sessions:
        """The sessions and the base space."""
        return Sessions(self._native.sessions())

    @property
    def counters(self) -> Counters:
        """The memory counters."""
        return Counters(self._native)

    def loop(
        self,
        state: MutableMapping[Any, Any],
        until: int | None,
        *,
        commit_every: int | str | datetime.timedelta,
        guard: str | Guard | None = None,
    ) -> Iterator[int]:
        """Resume `state`, and yield each step from there to `until`, or with None for ever.

        It commits after a step: as often as `commit_every` says, at `until`, and on `stop_requested`, which also
        ends the loop. A step that raises or leaves by `break` is not committed.

        Args:
            commit_every: a number of steps, or a time such as `"5min"`.
            guard: a scalar's name, or a `Guard`. If that scalar is not finite or spikes, the loop goes back to a
                checkpoint, and yields those steps again.
        """
        _check_state(state, MutableMapping)
        last = math.inf if until is None else whole(until, "until")
        return _loop.steps(self, state, last, _loop.interval(commit_every), as_guard(guard))

    def rollbacks(self) -> list[Rollback]:
        """List the faults for which a guard has gone back."""
        return rollbacks(self._progress.books)

    def commit(self, step: int, state: Mapping[Any, Any]) -> None:
        """Store `state` and the random generators as the checkpoint of `step`, and return once it is durable.

        Committing the newest step again replaces it. An earlier step needs a `resume` first.
        """
        self._commit(step, state, background=False)

    def commit_async(self, step: int, state: Mapping[Any, Any]) -> PendingCommit:
        """As `commit`, but return once the state has been copied.

        It first waits for the previous commit, so there is at most one copy. A failure is raised by
        the result's `wait`, or else by the next commit or by `close`.
        """
        pending = self._commit(step, state, background=True)
        assert pending is not None
        return PendingCommit(pending)

    def resume(self, state: MutableMapping[Any, Any], step: int | str | None = None, *, strict: bool = True) -> int:
        """Restore `state` in place, with the random generators, and return the step; 0 for a new run.

        Later steps leave the timeline. `step` is a number, `"good"` or `"best"`; without it, this takes
        the newest whole checkpoint. If the keys or shapes differ, it raises `MismatchError` before it
        changes anything; with `strict=False` it restores what fits, and warns of the rest.
        """
        _check_state(state, MutableMapping)
        self._settle()
        notes: list[str] = []

        def restore(checkpoint: _native.Checkpoint) -> None:
            notes[:] = _state.restore(checkpoint, state, strict=strict, generators=True)
            if checkpoint.world_size != self.world_size and self.rank == 0:
                notes.append(
                    f"step {checkpoint.step} was committed by {checkpoint.world_size} ranks and is resumed by "
                    f"{self.world_size}, so training will not repeat bit for bit"
                )

        done = self._native.resume(None if self._progress.rerun else step, restore)
        if done:
            self._buckets.restore(self._replicas.wrappers(state.values()))
        self._progress.resumed(done, state)
        self._warn(*notes)
        return done or 0

    def load(
        self,
        step: int | str | None = None,
        *,
        key: str | None = None,
        into: MutableMapping[Any, Any] | None = None,
        strict: bool = True,
        rank: int | None = None,
        attempt: int | None = None,
    ) -> Any:
        """Return a checkpoint as plain containers and CPU tensors, or restore it `into` live objects.

        With a `key`, such as `"model"` or `"ema/module"`, only that part is read and returned.
        `into` may hold only some of the state's keys. The timeline and the global random generators
        stay as they are. The state is this rank's, or that of `rank`; sharded tensors come whole.
        """
        if rank is None:
            checkpoint = self._native.load(step, attempt_id(attempt), self.rank)
        else:
            checkpoint = _state.checkpoint_of(self._native, step, attempt_id(attempt), rank)
        self._warn()
        if into is None:
            return _state.load(checkpoint, check_key(key))
        if key is not None:
            raise UsageError("give key or into, not both; into may hold only the keys that you need")
        _check_state(into, MutableMapping)
        self._warn(*_state.restore(checkpoint, into, strict=strict, generators=False))
        return into

    def fork(
        self,
        path: str | os.PathLike[str],
        step: int | str | None = None,
        *,
        copy: bool = False,
        attempt: int | None = None,
    ) -> Path:
        """Create a run in the missing or empty folder `path`, and return its absolute path.

        It has the data sets, and the history and checkpoints up to `step`: a number, `"good"`, `"best"`, or
        by default the newest. It shares this run's packs by hard links, unless `copy` is set.
        `path` may be a vacant URL. Within one bucket, the server copies the packs.
        """
        path = path_of(path, "a run's path")
        self._native.fork(path, step, bool(copy), attempt_id(attempt))
        self._warn()
        return Path(path) if _native.url(path) else Path(path).absolute()

    def steps(self, *, attempt: int | None = None) -> list[int]:
        """List the steps of the timeline's checkpoints, ascending."""
        return self._native.steps(attempt_id(attempt))

    def attempts(self) -> list[Attempt]:
        """List the attempts. Each resume starts one."""
        return [
            Attempt(
                id=id,
                resumed_from=step,
                config=_state.decode_config(config),
                repeated=repeated,
                difference=difference and _difference(*difference),
                forked_from=parent,
                environment=_state.decode_config(environment) or {},
            )
            for id, step, config, repeated, difference, parent, environment in self._native.attempts()
        ]

    def flush(self, *, mirror: bool = False) -> None:
        """Make what was logged durable now, without a checkpoint. With `mirror`, wait until the mirror has it all."""
        self._settle()
        self._native.flush(bool(mirror))
        self._warn()

    def close(self) -> None:
        """Wait for a commit under way and for the mirror, and release the run. Closing twice does nothing."""
        self._close(finished=True)

    def __enter__(self) -> Run:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._close(finished=error is None or (isinstance(error, SystemExit) and not error.code))

    def __repr__(self) -> str:
        return f"<lastgood.Run {str(self.path)!r}>"

    def _commit(self, step: int, state: Mapping[Any, Any], background: bool) -> _native.Pending | None:
        step = whole(step, "a step")
        _check_state(state, Mapping)
        self._settle()
        self._progress.committing(step, state)
        captured = _state.capture(state)
        self._configs.note(state)
        self._buckets.note(self._replicas.wrappers(state.values()))
        replicated = self._replicas.names(captured)
        pending = self._native.commit(step, captured.tensors, replicated, captured.values, _device_memory(), background)
        self._warn()
        if self._progress.rerun:
            self._progress.rerun.committed(step, pending)
        return pending

    def _stop_is_due(self) -> bool:
        self._recorder.flush()
        requested, rerun = self._debugger.stop_requested(), self._progress.rerun
        self._warn()
        return requested or bool(rerun and rerun.is_done)

    def _flags(self, *flags: object) -> list[bool]:
        """Return for each flag whether it is set on any rank."""
        return self._ranks.any(flags, "stop_requested") if self._ranks else list(map(bool, flags))

    def _any(self, flag: bool) -> bool:
        return self._flags(flag)[0]

    def _guarding(self, guard: Guard | None) -> Guarding | None:
        # A rerun is meant to meet the fault.
        return Guarding(self, guard) if guard and not self._progress.rerun else None

    def _close(self, finished: bool) -> None:
        self._progress.closing(failed=not finished)
        try:
            try:
                self._settle()
            finally:
                self._native.close(finished)
        finally:
            # A close from inside another call is refused, and that call goes on.
            if self._native.is_closed():
                self._ended.set()
                _signals.forget(self._stop)
                if self._ranks:
                    self._ranks.close()
                    self._ranks = None
                self._finalizer.detach()
        self._warn()


def _difference(step: int, name: str, before: float, now: float, rank: int) -> Difference:
    return Difference(step=step, name=name, rank=rank, before=before, now=now)


def _close_when_dropped(
    native: _native.Run, stop: Callable[[], None], ended: threading.Event, awaited: Awaited
) -> None:
    ended.set()
    if (thread := awaited.thread) and thread is not threading.current_thread():
        thread.join()
    # The interpreter sets `last_value` when an exception ends a script.
    crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    try:
        native.close(not crashed)
    finally:
        _signals.forget(stop)
    warn(native.take_warnings())


def _check_state(state: object, kind: type) -> None:
    if not isinstance(state, kind):
        raise UsageError(f'the state must be a dict, such as {{"model": model}}, not a {type(state).__name__}')


def _device_memory() -> int:
    if (torch := loaded_torch()) is None or not torch.cuda.is_initialized():
        return 0
    return sum(torch.cuda.memory_reserved(device) for device in range(torch.cuda.device_count()))
