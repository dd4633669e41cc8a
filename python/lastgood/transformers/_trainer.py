"""The hooks that turn a trainer's saving and loading into commits and resumes."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import transformers
from transformers.trainer_utils import get_last_checkpoint, has_length

from .._errors import UsageError, warn
from .._run import Run
from .._state import advising
from .._state.objects import generators
from ..torch import resumable
from . import _checkpoint, _logs, _settings, _support
from ._batches import Batches


@dataclass
class _Job:
    """Holds the state of one call of `train`."""

    run: Run
    resumed: _checkpoint.Resumed | None = None
    batches: Batches | None = None
    steps_per_epoch: int = 1
    step: int = 0
    committed: int | None = None
    save_deferred: bool = False
    trained: bool = False
    stopped: bool = False


class _Stop(Exception):
    """Leaves an epoch without the evaluation and the save that belong to its end."""


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` that commits to a run instead of saving folders, logs to it, and resumes from it.

    Args:
        run: the run's folder or URL, which each `train` opens and closes, or an open `lastgood.Run`.
        mirror: as for `lastgood.open`, if `run` is a folder.
        keep_local: as for `lastgood.open`.
        resumable_data: train on `lastgood.torch.resumable` of the usual loader. The order differs from the stock
            trainer's, and resumes are exact with random augmentation, masking, persistent workers and streams too.
    """

    control: transformers.TrainerControl

    def __init__(
        self,
        *args: Any,
        run: Run | str | os.PathLike[str],
        mirror: str | os.PathLike[str] | None = None,
        keep_local: int | None = None,
        resumable_data: bool = False,
        **kwargs: Any,
    ) -> None:
        _support.check_version()
        for value in (*args, *kwargs.values()):
            if isinstance(value, transformers.TrainingArguments):
                _support.check_arguments(value)
        self._run_or_path, self._resumable_data = run, bool(resumable_data)
        options = {"mirror": mirror, "keep_local": keep_local}
        self._run_options = {name: value for name, value in options.items() if value is not None}
        self._job: _Job | None = None
        super().__init__(*args, **kwargs)
        _support.check_trainer(self)
        _settings.check_run(run, self.args, self._run_options)

    def train(self, resume_from_checkpoint: str | bool | None = None, trial: Any = None, *args: Any, **kw: Any) -> Any:
        """Train from the run's newest whole checkpoint, or from the start if it has none."""
        if trial is not None or self.hp_search_backend is not None:
            raise UsageError("a run holds one training, not a hyperparameter search; make a Trainer for each trial")
        if not isinstance(resume_from_checkpoint, bool | None):
            raise UsageError(
                f"train() resumes from its run, not from {resume_from_checkpoint!r}. To start from that folder's "
                "weights, use from_pretrained; to go back to an earlier step, fork the run"
            )
        given, options = self._run_or_path, self._run_options
        with (
            contextlib.nullcontext(given) if isinstance(given, Run) else _settings.open_run(given, self.args, options)
        ) as run:
            if resume_from_checkpoint is False and run.steps():
                raise UsageError(f"resume_from_checkpoint is False, but {run.path} has checkpoints; use a new run")
            if resume_from_checkpoint and not run.steps() and self.is_world_process_zero():
                warn([_nothing_to_resume(run, self.args.output_dir)])
            job = self._job = _Job(run)
            try:
                return super().train(None, None, *args, **kw)
            finally:
                self._job = None
                if job.batches is not None:
                    job.batches.loader.close()

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Log as usual and, during `train`, to the run."""
        super().log(logs, *args, **kwargs)
        # An evaluation after training, or the summary of no steps, would replace the last step's values.
        if (job := self._job) and (job.trained or not job.resumed):
            _logs.record(job.run, self.state.global_step, logs)

    @property
    def _current(self) -> _Job:
        if self._job is None:
            raise UsageError("the run is only written and read during train(); use save_model for a model's folder")
        return self._job

    def _training_data(self, stock: Callable[[], Any]) -> Any:
        if not self._resumable_data or self._job is None:
            return stock()
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        self._job.batches = Batches(resumable(stock(), seed=seed))
        return self._job.batches

    def _inner_training_loop(self, *args: Any, **kwargs: Any) -> Any:
        # Set on the object, so that it also wraps the methods of a subclass.
        with _replacing(
            self,
            get_train_dataloader=functools.partial(self._training_data, self.get_train_dataloader),
            **({"get_resumed_dataloader": lambda batches, _: batches} if self._resumable_data else {}),
        ):
            return super()._inner_training_loop(*args, **kwargs)

    def _init_training_state(self, max_steps: int, per_epoch: int, epochs: int, *_: Any) -> tuple[int, int]:
        job = self._current
        super()._init_training_state(max_steps, per_epoch, epochs, None, None)
        # The step is known only once a checkpoint has been read whole, and that needs the optimizer.
        super()._prepare_for_training(max_steps, None, None)
        job.resumed = _checkpoint.resume(self, job.run, job.batches)
        job.steps_per_epoch, job.step = per_epoch, self.state.global_step
        if job.resumed and self._finished():
            return epochs, 0
        if job.batches is not None:
            return job.batches.epoch, job.batches.taken
        epoch, steps = divmod(job.step, per_epoch)
        return epoch, 0 if self.args.ignore_data_skip else steps * self.args.gradient_accumulation_steps

    def _prepare_for_training(self, max_steps: int, train_dataloader: Any, *_: Any) -> tuple[Any, Any]:
        self.callback_handler.train_dataloader = train_dataloader
        return self.model_wrapped, train_dataloader

    def _run_epoch(self, **kwargs: Any) -> None:
        job = self._current
        if job.resumed and not job.trained:
            _checkpoint.restore_average(self, job.resumed)
            # With this set, the loop skips the batches that were used, and calls `_load_rng_state`.
            kwargs["resume_from_checkpoint"] = str(job.run.path)
        job.trained = True
        try:
            super()._run_epoch(**kwargs)
        except _Stop:
            job.stopped = self.control.should_training_stop = True

    def _load_rng_state(self, checkpoint: str | None) -> None:
        if resumed := self._current.resumed:
            generators.set_global(resumed.generators)

    def _evaluate(self, *args: Any, **kwargs: Any) -> Any:
        # Repeating `eval_on_start` at each resume would use up early stopping's patience.
        if (job := self._job) and job.resumed and not job.trained:
            return {}
        return super()._evaluate(*args, **kwargs)

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        # This is called after each step, and again with the same step at an epoch's end.
        job, step = self._current, self.state.global_step
        again, job.step = step == job.step, step
        job.run._progress.reached(step)
        if (batches := job.batches) is None:
            is_last = step % job.steps_per_epoch == 0
        else:
            counted = has_length(batches) and batches.taken >= len(batches)
            is_last = counted or not batches.loader._has_left(batches.epoch)
            if again and is_last:
                batches.set_epoch(batches.epoch + 1)
            # The loop would go on asking for batches until it has counted `max_steps`.
            self.control.should_epoch_stop |= is_last and not again
        if not again and (is_last or step >= self.state.max_steps):
            # A resume starts at the next epoch, so the checkpoint waits for this one's closing evaluation.
            job.save_deferred, self.control.should_save = self.control.should_save, False
            super()._maybe_log_save_evaluate(*args, **kwargs)
            return
        super()._maybe_log_save_evaluate(*args, **kwargs)
        stop = not self.control.should_training_stop and job.run.stop_requested
        due = stop or job.save_deferred or (self._finished() and self.args.save_strategy != "no")
        job.save_deferred = False
        if due and job.committed != step:
            self._save_checkpoint(self.model, None)
            self.control = self.callback_handler.on_save(self.args, self.state, self.control)
        if stop:
            raise _Stop

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        _checkpoint.commit(self, self._current.run, self._current.batches)
        self._current.committed = self.state.global_step

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        # `best_model_checkpoint` stays None, since the base class and its callbacks take it for a folder.
        if self.args.load_best_model_at_end and not self._current.stopped:
            self._load_best_model()
        return super()._finalize_training(*args, **kwargs)

    def _load_best_model(self) -> None:
        run, wanted = self._current.run, self.state.best_global_step
        step = _settings.best_step(run, self.args)
        if step is not None:
            with advising("Keep the model's weights and their shapes the same throughout a run."):
                run.load(step, into={"model": self.model})
        if wanted is not None and step != wanted:
            outcome = "the model stays as trained" if step is None else f"step {step} was loaded instead"
            warn(
                [
                    f"the best step, {wanted}, has no checkpoint, so {outcome}. Save at each evaluation, "
                    "and give lastgood.open keep_best along with any other keep_ rule"
                ]
            )

    def _finished(self) -> bool:
        """Return whether training is over for good. After any other stop, such as a time limit, it can go on."""
        return self.state.global_step >= self.state.max_steps or any(
            callback.early_stopping_patience_counter >= max(callback.early_stopping_patience, 1)
            for callback in self.callback_handler.callbacks
            if isinstance(callback, transformers.EarlyStoppingCallback)
        )


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):  # type: ignore[misc]
    """A `transformers.Seq2SeqTrainer` that takes a `run`, as `Trainer` does."""


@contextlib.contextmanager
def _replacing(owner: object, **methods: Any) -> Iterator[None]:
    before = {name: vars(owner)[name] for name in methods.keys() & vars(owner).keys()}
    vars(owner).update(methods)
    try:
        yield
    finally:
        for name in methods:
            del vars(owner)[name]
        vars(owner).update(before)


def _nothing_to_resume(run: Run, output_dir: str | None) -> str:
    message = f"resume_from_checkpoint is True, but {run.path} has no checkpoint, so training starts at step 0. "
    try:
        folder = output_dir and get_last_checkpoint(output_dir)
    except OSError:
        folder = None
    if not folder:
        return f"{message}If that is meant, leave the argument out: train() resumes whenever it can"
    return (
        f"{message}The stock trainer's {folder} is not read. To start from its weights, load the model from it "
        "with from_pretrained; to go on with its optimizer too, finish that job with transformers.Trainer"
    )
