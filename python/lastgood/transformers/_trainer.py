"""The hooks that turn a trainer's saving and loading into commits and resumes."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

import transformers
from transformers.trainer_utils import get_last_checkpoint

from .._arguments import path_of
from .._errors import UsageError, warn
from .._frameworks import is_torch
from .._guard import Guard, as_guard
from .._run import Run
from . import _settings, _support
from ._job import Job, Restart


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` that commits to a run instead of saving folders, logs to it, and resumes from it.

    For a subclass such as TRL's, write `class Mine(lastgood.transformers.Trainer, SFTTrainer): ...`.

    Args:
        run: the run's folder or URL, which each `train` opens and closes, or an open `lastgood.Run`.
        mirror: as for `lastgood.open`, if `run` is a folder.
        keep_local: as for `lastgood.open`.
        resumable_data: train on `lastgood.torch.resumable` of the usual loader. The order differs from the stock
            trainer's, and resumes are exact with random augmentation, masking, persistent workers and streams too.
        guard: as for `run.loop`, and it implies `resumable_data`. `"loss"` is each step's own training loss.
    """

    control: transformers.TrainerControl

    def __init__(
        self,
        *args: Any,
        run: Run | str | os.PathLike[str],
        mirror: str | os.PathLike[str] | None = None,
        keep_local: int | None = None,
        resumable_data: bool = False,
        guard: str | Guard | None = None,
        **kwargs: Any,
    ) -> None:
        _support.check_version()
        for value in (*args, *kwargs.values()):
            if isinstance(value, transformers.TrainingArguments):
                _support.check_arguments(value)
            elif is_torch(value, "nn.Module"):
                _support.check_model(value)
        self._run_or_path, self._resumable_data = run, bool(resumable_data or guard)
        self._guard = as_guard(guard)
        options = {"mirror": mirror, "keep_local": keep_local}
        self._run_options = {name: value for name, value in options.items() if value is not None}
        self._job: Job | None = None
        super().__init__(*args, **kwargs)
        _support.check_trainer(self)
        _settings.check_run(run, self.args, self._run_options)

    def train(self, resume_from_checkpoint: str | bool | None = None, trial: Any = None, *args: Any, **kw: Any) -> Any:
        """Train from the run's newest whole checkpoint, or from the start if it has none.

        If it has none, `resume_from_checkpoint` may name a stock trainer's `checkpoint-N` folder to go on from.
        """
        if trial is not None or self.hp_search_backend is not None:
            raise UsageError("a run holds one training, not a hyperparameter search; make a Trainer for each trial")
        asked = resume_from_checkpoint
        folder = None if isinstance(asked, bool | None) else Path(path_of(asked, "resume_from_checkpoint"))
        given, options = self._run_or_path, self._run_options
        with (
            contextlib.nullcontext(given) if isinstance(given, Run) else _settings.open_run(given, self.args, options)
        ) as run:
            if asked is False and run.steps():
                raise UsageError(f"resume_from_checkpoint is False, but {run.path} has checkpoints; use a new run")
            if asked is True and not run.steps() and self.is_world_process_zero():
                warn([_nothing_to_resume(run, self.args.output_dir)])
            # A folder only starts a run, so that the same command also resumes it.
            self._job = Job(self, run, None if run.steps() else folder, self._resumable_data, self._guard)
            try:
                return super().train(None, None, *args, **kw)
            finally:
                self._job = None

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Log as usual and, during `train`, to the run."""
        super().log(logs, *args, **kwargs)

    @property
    def _current(self) -> Job:
        if self._job is None:
            raise UsageError("the run is only written and read during train(); use save_model for a model's folder")
        return self._job

    def _inner_training_loop(self, *args: Any, **kwargs: Any) -> Any:
        while True:
            with contextlib.suppress(Restart), self._current.leading() as folder:
                return super()._inner_training_loop(*args, **{**kwargs, "resume_from_checkpoint": folder})

    def _load_from_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        # Under FSDP, the loop asks for the weights just before the optimizer.
        if self._job is None:
            super()._load_from_checkpoint(*args, **kwargs)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        self._current.resume()

    def _load_rng_state(self, checkpoint: str | None) -> None:
        self._current.restore_generators()

    def _evaluate(self, *args: Any, **kwargs: Any) -> Any:
        # Repeating `eval_on_start` at each resume would use up early stopping's patience.
        if (job := self._job) and job.saved and not job.trained:
            return {}
        return super()._evaluate(*args, **kwargs)

    def _maybe_log_save_evaluate(self, tr_loss: Any, *args: Any, **kwargs: Any) -> None:
        self._current.after_step(tr_loss, functools.partial(super()._maybe_log_save_evaluate, tr_loss, *args, **kwargs))

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self._current.commit()


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):  # type: ignore[misc]
    """A `transformers.Seq2SeqTrainer` that takes a `run`, as `Trainer` does."""


def _nothing_to_resume(run: Run, output_dir: str | None) -> str:
    message = f"resume_from_checkpoint is True, but {run.path} has no checkpoint, so training starts at step 0. "
    try:
        folder = output_dir and get_last_checkpoint(output_dir)
    except OSError:
        folder = None
    if not folder:
        return f"{message}If that is meant, leave the argument out: train() resumes whenever it can"
    return f"{message}The stock trainer's {folder} is not read; to go on from it, pass it as resume_from_checkpoint"
