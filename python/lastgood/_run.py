"""Opening a run, and the calls of a training loop."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable, Mapping, MutableMapping
from pathlib import Path
from types import TracebackType
from typing import Any, Literal, NamedTuple, SupportsFloat

import numpy as np
from numpy.typing import NDArray

from . import _native, _ranks, _signals, _state
from ._counters import Counters
from ._data import Datasets
from ._debugger import Debugging
from ._errors import LockedError, NotFoundError, UsageError, attempt_id, rank_id, warn, whole
from ._exchange import Exchange
from ._progress import Progress
from ._retention import retention
from ._sessions import Sessions

_writers: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()


class Difference(NamedTuple):
    """A value that a repeated step did not log again."""

    step: int
    name: str
    before: float
    now: float
    rank: int


class Attempt(NamedTuple):
    """One stretch of training. `repeated` counts the earlier attempt's values that it logged again, bit for bit.

    `forked_from` is the parent's path, for the attempt that a fork began with.
    """

    id: int
    resumed_from: int | None
    config: Any
    repeated: int
    difference: Difference | None
    forked_from: Path | None


class PendingCommit:
    """A commit that is being written. Dropping this does not cancel it."""

    def __init__(self, pending: _native.Pending) -> None:
        self._pending = pending

    def done(self) -> bool:
        """Return whether it has succeeded or failed."""
        return self._pending.done()

    def wait(self) -> None:
        """Return once it is durable, or raise its failure."""
        self._pending.wait()


def open(
    path: str | os.PathLike[str],
    *,
    readonly: bool = False,
    config: Any = None,
    keep_last: int | None = None,
    keep_every: int | None = None,
    keep_best: tuple[str, Literal["min", "max"]] | None = None,
    compress: bool = False,
    handle_signals: bool = False,
    distributed: bool = True,
    timeout: float = 1800,
) -> Run:
    """Open the run in the folder `path`. For a writer, a missing or empty folder becomes a new run.

    Opening a run for writing again in one process, as a notebook does, closes the old writer.

    Once `torch.distributed` has a process group, every rank opens the run, and then calls `resume`,
    `commit`, `commit_async`, `stop_requested` and `close` at the same points.

    By default every checkpoint is kept. With any `keep_` rule, those that no rule names are removed after
    each commit, except the newest, the best and the last good one.

    Args:
        readonly: follow the run without writing in it, even while it is being trained.
        config: the job's settings, such as `vars(args)`. A change from the last attempt draws a warning.
        keep_last: keep this many of the newest checkpoints.
        keep_every: keep the checkpoints whose step is a multiple of this.
        keep_best: keep the checkpoint with the best value of a scalar at its step, as in `("val_loss", "min")`.
        compress: compress the tensors that this handle commits, without loss.
        handle_signals: let SIGTERM and SIGUSR1 set `stop_requested` instead of ending the process.
        distributed: pass False to write a run from this rank alone.
        timeout: how many seconds a rank waits for the others before it fails.
    """
    path = _run_path(path)
    keep = retention(keep_last, keep_every, keep_best, readonly)
    if not isinstance(timeout, int | float) or not 0 < timeout <= 1e8:
        raise UsageError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    if handle_signals:
        _signals.check_thread()
    stored_config = None if config is None else _state.encode_config(config)
    if not readonly and (old := _writers.get(os.path.realpath(path))):
        old.close()
    ranks = _ranks.Ranks(timeout) if distributed and not readonly and _ranks.place()[1] > 1 else None
    transport = (ranks.rank, ranks.size, ranks.timeout, ranks) if ranks else None
    try:
        native = _native.Run(
            path, readonly=readonly, config=stored_config, keep=keep, compress=bool(compress), ranks=transport
        )
    except LockedError as error:
        if "LOCAL_RANK" in os.environ and not _ranks.distributed():
            raise LockedError(f"{error}. With several ranks, call init_process_group before lastgood.open") from None
        raise
    run = Run(native, ranks, handle_signals)
    if not readonly:
        _writers[os.path.realpath(path)] = run
    run._warn()
    return run


class Run(Debugging, Datasets, Exchange):
    """A training run, from `lastgood.open`. It closes at the end of a `with` block, or at a normal exit.

    Calls that take `attempt` read the timeline as it stood when that attempt ended.
    """

    def __init__(self, native: _native.Run, ranks: _ranks.Ranks | None, handle_signals: bool) -> None:
        super().__init__(native)
        self._ranks = ranks
        self._place = (ranks.rank, ranks.size) if ranks else (0, 1)
        self._progress = Progress()
        self._stop = self._debugger.request_stop
        if handle_signals:
            _signals.listen(self._stop)
        self._finalizer = weakref.finalize(self, _close_unattended, native, self._stop)

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self._native.path

    @property
    def rank(self) -> int:
        """This process's rank among those that opened the run together."""
        return self._place[0]

    @property
    def world_size(self) -> int:
        """The number of ranks that opened the run together."""
        return self._place[1]

    @property
    def stop_requested(self) -> bool:
        """Whether the loop should commit and stop.

        It is set by SIGTERM or SIGUSR1 under `handle_signals=True`, by a debugger's `terminate`, and by
        a hit with `on_hit="stop"`. With several ranks, all must read it, and all get the same answer.
        """
        requested = self._debugger.stop_requested()
        return self._ranks.any(requested) if self._ranks else requested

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
        notes: list[str] = []

        def restore(checkpoint: _native.Checkpoint) -> None:
            notes[:] = _state.restore(checkpoint, state, strict=strict, generators=True)
            if checkpoint.world_size != self.world_size and self.rank == 0:
                notes.append(
                    f"step {checkpoint.step} was committed by {checkpoint.world_size} ranks and is resumed by "
                    f"{self.world_size}, so training will not repeat bit for bit"
                )

        done = self._native.resume(step, restore)
        self._progress.resumed(done, state)
        self._warn(*notes)
        return done or 0

    def load(
        self,
        step: int | str | None = None,
        *,
        into: MutableMapping[Any, Any] | None = None,
        strict: bool = True,
        rank: int | None = None,
        attempt: int | None = None,
    ) -> Any:
        """Return a checkpoint as plain containers and CPU tensors, or restore it `into` live objects.

        `into` may hold only some of the state's keys. The timeline and the global random generators
        stay as they are. The state is this rank's, or that of `rank`; sharded tensors come whole.
        """
        checkpoint = self._native.load(step, attempt_id(attempt), self.rank if rank is None else rank_id(rank))
        if rank is not None and not checkpoint.is_own:
            raise NotFoundError(f"step {checkpoint.step} has ranks 0 to {checkpoint.world_size - 1}, not {rank}")
        if into is None:
            return _state.load(checkpoint)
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
        """
        path = _run_path(path)
        self._native.fork(path, step, bool(copy), attempt_id(attempt))
        self._warn()
        return Path(path).absolute()

    def steps(self, *, attempt: int | None = None) -> list[int]:
        """List the steps of the timeline's checkpoints, ascending."""
        return self._native.steps(attempt_id(attempt))

    def log(self, step: int, values: Mapping[str, SupportsFloat], *, gauge: bool = False) -> None:
        """Log numbers, or tensors of one element, for a step. They are durable within a second.

        After a resume, repeated steps are compared with their old values. Pass `gauge=True` for
        timings and the like, which need not repeat.
        """
        if type(values) is not dict or not _FLOAT.issuperset(map(type, values.values())):
            values = _numbers(values)
        try:
            messages = self._native.log(step, values, gauge)
        except (TypeError, OverflowError, UnicodeError):
            whole(step, "a step")
            raise UsageError(f"the names of scalars must be strings, and these are {list(values)!r}") from None
        self._progress.step = step
        if messages:
            warn(messages)

    def scalars(
        self, name: str, *, rank: int = 0, attempt: int | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Return a scalar's steps, ascending and each once, and its values."""
        steps, values = self._native.scalars(name, attempt_id(attempt), rank_id(rank))
        return np.frombuffer(steps, np.int64), np.frombuffer(values, np.float64)

    def scalar_names(self, *, rank: int = 0, attempt: int | None = None) -> list[str]:
        """List the names of the timeline's scalars."""
        return self._native.scalar_names(attempt_id(attempt), rank_id(rank))

    def attempts(self) -> list[Attempt]:
        """List the attempts. Each resume starts one."""
        return [
            Attempt(id, step, _state.decode_config(config), repeated, difference and Difference(*difference), parent)
            for id, step, config, repeated, difference, parent in self._native.attempts()
        ]

    def flush(self) -> None:
        """Make what was logged durable now, without a checkpoint."""
        self._native.flush()

    def close(self) -> None:
        """Wait for a commit under way, and release the run. Closing twice does nothing."""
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
        self._progress.committing(step, state)
        captured = _state.capture(state)
        pending = self._native.commit(step, captured.tensors, captured.values, _device_memory(), background)
        self._warn()
        return pending

    def _close(self, finished: bool) -> None:
        self._progress.closing()
        try:
            self._native.close(finished)
        finally:
            _signals.forget(self._stop)
            if self._ranks:
                self._ranks.close()
                self._ranks = None
        self._finalizer.detach()
        self._warn()


_FLOAT = frozenset([float])


def _close_unattended(native: _native.Run, stop: Callable[[], None]) -> None:
    # The interpreter sets `last_value` when an exception ends a script.
    crashed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    try:
        native.close(not crashed)
    finally:
        _signals.forget(stop)


def _run_path(path: str | os.PathLike[str]) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise UsageError(f"a run's path must be a str or a Path, not {path!r}")
    return os.path.expanduser(path)


def _check_state(state: object, kind: type) -> None:
    if not isinstance(state, kind):
        raise UsageError(f'the state must be a dict, such as {{"model": model}}, not a {type(state).__name__}')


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


def _device_memory() -> int:
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return 0
    return sum(torch.cuda.memory_reserved(device) for device in range(torch.cuda.device_count()))
