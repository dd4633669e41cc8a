"""`lastgood.open`, which checks its options and opens or creates a run."""

import contextlib
import os
import weakref
from typing import Any, Literal

from . import _machine, _native, _ranks, _rerun, _signals, _sockets, _state
from ._arguments import path_of, whole
from ._errors import ClosedError, LockedError, UsageError
from ._retention import retention
from ._run import Run

_writers: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()


def open(
    path: str | os.PathLike[str],
    *,
    readonly: bool = False,
    mirror: str | os.PathLike[str] | None = None,
    keep_local: int | None = None,
    config: Any = None,
    keep_last: int | None = None,
    keep_every: int | None = None,
    keep_best: tuple[str, Literal["min", "max"]] | None = None,
    compress: bool = False,
    handle_signals: bool = False,
    distributed: bool = True,
    timeout: float = 1800,
    check_replicas: bool = False,
) -> Run:
    """Open the run in the folder `path`. For a writer, a missing or empty folder becomes a new run.

    `path` may be a URL: `s3://`, `gs://`, `az://` or `file://`. A writer then works in a folder under
    `$LASTGOOD_CACHE`, by default the user's cache folder, with that URL as its mirror.

    Opening a run for writing again in one process, as a notebook does, closes the old writer.

    Once `torch.distributed` or `jax.distributed` is set up, every rank opens the run, and then calls `resume`,
    `commit`, `commit_async`, `stop_requested` and `close` at the same points.

    By default every checkpoint is kept. With any `keep_` rule, those that no rule names are removed after
    each commit, except the newest, the best and the last good one.

    Args:
        readonly: follow the run without writing in it, even while it is being trained.
        mirror: a URL at which a copy of the run is kept, and from which it goes on if the folder is lost.
        keep_local: leave only this many of the newest checkpoints on the disk, once the others are mirrored.
        config: the job's settings, such as `vars(args)`. A change from the last attempt draws a warning.
        keep_last: keep this many of the newest checkpoints.
        keep_every: keep the checkpoints whose step is a multiple of this.
        keep_best: keep the checkpoint with the best value of a scalar at its step, as in `("val_loss", "min")`.
        compress: compress the tensors that this handle commits, without loss.
        handle_signals: let SIGTERM and SIGUSR1 set `stop_requested` instead of ending the process.
        distributed: pass False to write a run from this rank alone.
        timeout: how many seconds a rank waits for the others before it fails.
        check_replicas: compare all of DDP's weights and their optimizer state across the ranks at each commit, and
            raise `DamageError` with the rank and the tensor if they differ.
    """
    path = path_of(path, "a run's path")
    keep = retention(keep_last, keep_every, keep_best, readonly)
    mirror = None if mirror is None else path_of(mirror, "mirror")
    keep_local = None if keep_local is None else whole(keep_local, "keep_local", 1)
    if readonly and (mirror or keep_local):
        raise UsageError("mirror and keep_local are for a writer; to read a mirror, open its URL with readonly=True")
    if not isinstance(timeout, int | float) or not 0 < timeout <= 1e8:
        raise UsageError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    if handle_signals:
        _signals.check_thread()
    stored_config = None if config is None else _state.encode_config(config)
    places = [] if readonly else [_native.url(it) or os.path.realpath(it) for it in (path, mirror) if it]
    if orders := _rerun.orders(places):
        path, mirror, keep_local, keep = orders["to"], None, None, retention(None, None, None, False)
    for old in filter(None, map(_writers.get, places)):
        # Its folder or its mirror may have been deleted to make way for this run.
        with contextlib.suppress(ClosedError):
            old.close()
    ranks = _join(timeout) if distributed and not readonly else None
    transport = None
    if ranks:
        transport = (ranks.rank, ranks.world_size, timeout, ranks.channels[0], ranks.channels[1], bool(check_replicas))
    describes_machine = not readonly and _machine.is_wanted()
    try:
        native = _native.Run(
            path,
            readonly=readonly,
            config=stored_config,
            keep=keep,
            compress=bool(compress),
            mirror=(mirror, keep_local),
            ranks=transport,
            environment=_state.encode_config(_machine.environment()) if describes_machine else None,
        )
    except LockedError as error:
        if "LOCAL_RANK" in os.environ and not _ranks.distributed():
            raise LockedError(f"{error}. With several ranks, call init_process_group before lastgood.open") from None
        raise
    run = Run(native, ranks, handle_signals)
    run._replicas.must_find = bool(ranks and check_replicas)
    if describes_machine:
        _machine.sample_in_background(run._progress.books, run.path, run._ended)
    if orders:
        original = None if orders["is_fork"] else open(orders["originals"][0], readonly=True)
        run._progress.rerun = _rerun.Rerun(run, orders, original)
    _writers.update(dict.fromkeys(places, run))
    run._warn()
    return run


def _join(timeout: float) -> _ranks.Ranks | _sockets.Ranks | None:
    advice = "Every rank must call lastgood.open; to open a run on one rank alone, pass distributed=False"
    if _ranks.rank_and_size()[1] > 1:
        return _ranks.Ranks(timeout, "opened the run", advice, channels=2)
    return _sockets.Ranks(timeout, advice) if _sockets.job() else None
