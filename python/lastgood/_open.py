"""`lastgood.open`, which checks its options and opens or creates a run."""

import contextlib
import os
import weakref
from typing import Any, Literal

from . import _native, _ranks, _signals, _state
from ._arguments import path_of
from ._errors import ClosedError, LockedError, UsageError
from ._retention import retention
from ._run import Run

_writers: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()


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
    path = path_of(path, "a run's path")
    keep = retention(keep_last, keep_every, keep_best, readonly)
    if not isinstance(timeout, int | float) or not 0 < timeout <= 1e8:
        raise UsageError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    if handle_signals:
        _signals.check_thread()
    stored_config = None if config is None else _state.encode_config(config)
    if not readonly and (old := _writers.get(os.path.realpath(path))):
        # Its folder may have been deleted to make way for this run.
        with contextlib.suppress(ClosedError):
            old.close()
    ranks = _ranks.Ranks(timeout) if distributed and not readonly and _ranks.rank_and_size()[1] > 1 else None
    transport = (ranks.rank, ranks.world_size, ranks.timeout, ranks) if ranks else None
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
