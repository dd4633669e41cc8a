"""Installs the callback, the plugin, the logger and the loops in a trainer."""

import importlib
import os
from collections.abc import Iterable
from typing import Any, cast

from .. import _native
from .._arguments import path_of, whole
from .._errors import UsageError
from .._frameworks import loaded_torch
from .._guard import Guard, as_guard
from .._run import Run
from . import _pl
from ._callback import RunCallback
from ._checkpoints import Connector, RunCheckpointIO
from ._logger import RunLogger
from ._loops import FitLoop
from ._pl import Callback, ModelCheckpoint, ModelParallelStrategy, Strategy, Trainer


def attach(
    trainer: Trainer,
    run: Run | str | os.PathLike[str],
    *,
    commit_every: int = 100,
    gauges: Iterable[str] = (),
    resumable_data: bool = False,
    guard: str | Guard | None = None,
    **options: Any,
) -> RunCallback:
    """Make `trainer.fit` commit to `run`, log to it, and resume from its newest checkpoint.

    Args:
        run: an open run, or a path or URL that each call of the trainer opens and closes, as several processes need.
        commit_every: commit after this many optimizer updates, and after each validation, epoch and last update.
        gauges: patterns, such as `"time/*"`, for the logged values that need not repeat after a resume.
        resumable_data: train on `lastgood.torch.resumable` of each `DataLoader`, so that any resume is exact.
        guard: as for `run.loop`, on a value that `self.log` is given. It implies `resumable_data`.
        options: those of `lastgood.open`, such as `mirror` or `keep_last`, if `run` is a path.
    """
    if not isinstance(trainer, Trainer) and _pl.NAME != "pytorch_lightning" and _is_of_the_other_name(trainer):
        twin = importlib.import_module("lastgood._pytorch_lightning._attach").attach
        given = {"commit_every": commit_every, "gauges": gauges, "resumable_data": resumable_data, **options}
        return cast(RunCallback, twin(trainer, run, guard=guard, **given))
    _check_trainer(trainer)
    _check_run(trainer, run, options)
    every = whole(commit_every, "commit_every", 1)
    patterns = [gauges] if isinstance(gauges, str) or not isinstance(gauges, Iterable) else list(gauges)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise UsageError(f'gauges must be patterns such as "time/*", not {gauges!r}')
    callback = RunCallback(run, options, as_guard(guard))
    callbacks: list[Callback] = vars(trainer)["callbacks"]
    callbacks[:] = [callback, *(other for other in callbacks if not _is_default_checkpointer(other))]
    if not trainer.fast_dev_run:  # type: ignore[attr-defined]
        plugin = RunCheckpointIO(callback, trainer.strategy.checkpoint_io)
        trainer.strategy.checkpoint_io = plugin
        trainer._checkpoint_connector = Connector(trainer, plugin)
        trainer.fit_loop = loop = FitLoop(trainer, callback, plugin, every, bool(resumable_data or guard))
        trainer.loggers = [*trainer.loggers, RunLogger(callback, loop, patterns)]
    return callback


def _is_of_the_other_name(trainer: object) -> bool:
    return any(kind.__module__ == "pytorch_lightning.trainer.trainer" for kind in type(trainer).__mro__)


def _check_trainer(trainer: Trainer) -> None:
    if not isinstance(trainer, Trainer):
        kind = type(trainer)
        raise UsageError(f"attach takes a lightning.Trainer first, not a {kind.__module__}.{kind.__name__}")
    strategy = type(trainer.strategy)
    known = ModelParallelStrategy if issubclass(strategy, ModelParallelStrategy) else Strategy
    if any(getattr(strategy, name) is not getattr(known, name) for name in ("save_checkpoint", "load_checkpoint")):
        raise UsageError(
            f"{strategy.__name__} writes checkpoints its own way, so a run would not hold all of the state; "
            "use one device, DDP, or FSDP2 through ModelParallelStrategy"
        )
    if trainer.global_step or any(isinstance(other, RunCallback) for other in vars(trainer)["callbacks"]):
        raise UsageError("this trainer has already trained or been attached; make a new one")


def _check_run(trainer: Trainer, run: object, options: dict[str, Any]) -> None:
    if not isinstance(run, Run | str | os.PathLike):
        raise UsageError(f"attach takes a run or its path, not a {type(run).__name__}")
    if not isinstance(run, Run):
        _native.url(path_of(run, "a run's path"))
    if isinstance(run, Run) and options:
        raise UsageError(f"the run is open already; pass {', '.join(options)} to lastgood.open, or pass a path here")
    if isinstance(run, Run) and trainer.world_size > 1 and not loaded_torch().distributed.is_initialized():
        raise UsageError("Lightning starts its processes inside fit, so pass the run's path instead of an open run")


def _is_default_checkpointer(callback: Callback) -> bool:
    """Return whether this is what Lightning adds by itself, which would write each epoch a second time."""
    if type(callback) is not ModelCheckpoint:
        return False
    default = ModelCheckpoint()
    settings = "state_key", "dirpath", "filename", "save_last", "save_top_k", "save_weights_only", "save_on_exception"
    return all(getattr(callback, name, None) == getattr(default, name, None) for name in settings)
