"""Stores Lightning's checkpoints in a run, and works out which of them a `ckpt_path` means."""

import contextlib
import warnings
from pathlib import Path
from typing import Any
from unittest.mock import patch

from .._errors import UsageError, warn
from .._frameworks import is_torch
from .._run import PendingCommit, Run
from .._state import advising, decode_config, encode_config, on_host
from .._state.objects import generators
from . import _stock_callbacks
from ._callback import RunCallback
from ._pl import CheckpointIO, ModelParallelStrategy, Trainer, TrainerFn, _CheckpointConnector

_PATH = str | Path
_PREFIX = "lastgood:"
_NAMES = ("last", "best", "good")
_ADVICE = "fit resumes only from what a Lightning trainer committed, sharded if this one is; give it a new run."


class RunCheckpointIO(CheckpointIO):
    """Reads paths such as `lastgood:300` from the run, and leaves real files to the plugin that it replaced."""

    def __init__(self, callback: RunCallback, files: CheckpointIO) -> None:
        self._callback, self._files = callback, files
        self.resumed: dict[str, Any] | None = None
        self._pending: PendingCommit | None = None

    def commit(self, trainer: Trainer, loop_state: dict[str, Any]) -> None:
        """Commit, on every rank. `save_checkpoint` cannot, since Lightning calls it on the first rank alone."""
        with contextlib.ExitStack() as stack:
            if live := _sharded(trainer):
                # The strategy would copy or gather the shards, which are committed where they lie.
                stack.enter_context(
                    patch.object(trainer.strategy, "lightning_module_state_dict", live["model"].state_dict)
                )
                stack.enter_context(patch.object(trainer.strategy, "optimizer_state", lambda _: {}))
            checkpoint = trainer._checkpoint_connector.dump_checkpoint(False)
        for owner in "", "datamodule_":
            # Hyper-parameters can be any object, and no resume reads them.
            checkpoint.pop(f"{owner}hparams_type", None)
            if (key := f"{owner}hyper_parameters") in checkpoint:
                checkpoint[key] = decode_config(encode_config(checkpoint[key]))
        callbacks = (it for it in checkpoint.get("callbacks", {}).values() if isinstance(it, dict))
        for scheduler in (*checkpoint.get("lr_schedulers", ()), *(it.get("scheduler_state") for it in callbacks)):
            # Older releases of torch put this function in the state of SWA's scheduler, and a new one has it too.
            if isinstance(scheduler, dict) and callable(scheduler.get("anneal_func")):
                del scheduler["anneal_func"]
        # "place" is the key under which stored runs have the state of the loops.
        state = {"model": checkpoint.pop("state_dict"), "lightning": checkpoint, "place": loop_state} | live
        self._pending = self.run.commit_async(checkpoint["global_step"], state)

    @property
    def run(self) -> Run:
        return self._callback.run

    def wait(self) -> None:
        """Return once the last commit is durable."""
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.wait()

    def resume(self, trainer: Trainer, path: _PATH) -> dict[str, Any] | None:
        """Start an attempt, and return its checkpoint; None for a new run."""
        state: dict[str, Any] = dict.fromkeys(("model", "lightning", "place")) | _sharded(trainer)
        # Lightning holds the checkpoint while the model moves to its device.
        with on_host(), advising(_ADVICE):
            guarding = self._callback._guarding
            due = guarding.destination() if guarding else None
            self.run.resume(state, _step(path) if due is None else due)
        if state["place"] is None:
            self.resumed = None
            return None
        # Lightning's own start draws from the generators, so the loop restores them once more.
        self.resumed = {**state["place"], "generators": generators.get_global()}
        return _checkpoint(state)

    def load_checkpoint(self, path: _PATH, map_location: Any = None, weights_only: bool | None = None) -> Any:
        if _in_run(path):
            return _checkpoint(self.run.load(_step(path)))
        given = {"map_location": map_location, "weights_only": weights_only}
        return self._files.load_checkpoint(path, **{name: it for name, it in given.items() if it is not None})

    def save_checkpoint(self, checkpoint: dict[str, Any], path: _PATH, storage_options: Any = None) -> None:
        if _in_run(path):
            raise UsageError("fit commits to the run by itself; give save_checkpoint the path of a file")
        self._files.save_checkpoint(checkpoint, path, storage_options=storage_options)

    def remove_checkpoint(self, path: _PATH) -> None:
        self._files.remove_checkpoint(path)

    def teardown(self) -> None:
        self._files.teardown()


class Connector(_CheckpointConnector):
    """Looks for "last" and "best" in the run. Lightning would look for files, and start again from nothing."""

    def __init__(self, trainer: Trainer, plugin: RunCheckpointIO) -> None:
        super().__init__(trainer)
        self._plugin = plugin
        self._asked: _PATH | None = None

    def _parse_ckpt_path(
        self, state_fn: TrainerFn, ckpt_path: _PATH | None, model_provided: bool, model_connected: bool
    ) -> _PATH | None:
        self._asked = ckpt_path
        if ckpt_path is None:
            return f"{_PREFIX}last" if state_fn == TrainerFn.FITTING or not model_provided else None
        if ckpt_path in _NAMES:
            return f"{_PREFIX}{ckpt_path}"
        return super()._parse_ckpt_path(state_fn, ckpt_path, model_provided, model_connected)

    def resume_start(self, checkpoint_path: _PATH | None = None, *args: Any, **kwargs: Any) -> None:
        if self.trainer.state.fn != TrainerFn.FITTING:
            if checkpoint_path and _in_run(checkpoint_path) and (live := _sharded(self.trainer)):
                # That strategy reads only its own files.
                state = {"model": live["model"], "lightning": None}
                self._plugin.run.load(_step(checkpoint_path), into=state)
                self._ckpt_path, self._loaded_checkpoint = checkpoint_path, _checkpoint(state)
                return None
            return super().resume_start(checkpoint_path, *args, **kwargs)
        file = None if checkpoint_path is None or _in_run(checkpoint_path) else checkpoint_path
        checkpoint = self._plugin.resume(
            self.trainer, f"{_PREFIX}last" if file or not checkpoint_path else checkpoint_path
        )
        if checkpoint is None:
            if file is None and self.trainer.is_global_zero and (unread := self._default_choice()):
                warn(
                    [
                        f"the run has no checkpoint, so fit starts at step 0. Lightning alone would resume from "
                        f"{unread}; to start the run from that file, pass its path as ckpt_path"
                    ]
                )
            # A file only starts a run, so that the same command also resumes it.
            return super().resume_start(file, *args, **kwargs)
        _stock_callbacks.unmask(self.trainer, checkpoint["state_dict"], (self._plugin.resumed or {}).get("masks", {}))
        self._ckpt_path, self._loaded_checkpoint = f"{_PREFIX}{checkpoint['global_step']}", checkpoint

    def _default_choice(self) -> _PATH | None:
        """Return the file that `fit` would read without a run: a `last.ckpt`, or what a SLURM requeue left."""
        if self._asked not in (None, "last"):
            return None
        with warnings.catch_warnings():
            # It warns if there is none, which is how every new run starts.
            warnings.simplefilter("ignore")
            found = super()._parse_ckpt_path(TrainerFn.FITTING, self._asked, model_provided=True, model_connected=True)
        # If the run's logger is the only one, it has moved the default folder of a `ModelCheckpoint`.
        moved = len(self.trainer.loggers) == 1 and self.trainer.checkpoint_callbacks
        last = Path(self.trainer.default_root_dir, "checkpoints", "last.ckpt")
        return found or (last if self._asked and moved and last.is_file() else None)


def _sharded(trainer: Trainer) -> dict[str, Any]:
    """Return the live objects that a sharded state is committed from and restored into; none for any other."""
    if not isinstance(trainer.strategy, ModelParallelStrategy):
        return {}
    return {"model": trainer.lightning_module, "optimizers": list(trainer.optimizers)}


def _in_run(path: _PATH) -> bool:
    return str(path).startswith(_PREFIX)


def _step(path: _PATH) -> int | str | None:
    name = str(path).removeprefix(_PREFIX)
    if name in _NAMES:
        return None if name == "last" else name
    if not name.isdecimal():
        raise UsageError(f"ckpt_path={path!r} names no checkpoint; use 'last', 'best', 'good' or '{_PREFIX}300'")
    return int(name)


def _checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    if "lightning" not in state:
        raise UsageError("this checkpoint was not committed by a Lightning trainer; read it with run.load")
    model = state["model"]
    return {**state["lightning"], "state_dict": model.state_dict() if is_torch(model, "nn.Module") else model}
