"""One call of `train`: it leads the stock loop to the run's checkpoint, and decides when to commit."""

import contextlib
import functools
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from transformers.trainer_utils import has_length

from .._errors import warn
from .._guard import Guard
from .._run import Run
from .._state import advising
from .._state.objects import generators
from ..torch import resumable
from . import _checkpoint, _logs, _settings, _takeover
from ._batches import Batches


class Restart(Exception):
    """The loop must begin again: for a rollback, or since the checkpoint that it was led to is damaged."""


class Job(transformers.TrainerCallback):  # type: ignore[misc]
    """The loop learns its place from `trainer_state.json`, so it is given a folder with only that."""

    def __init__(self, trainer: Any, run: Run, folder: Path | None, resumable_data: bool, guard: Guard | None) -> None:
        self._guarding = run._guarding(guard)
        self._step_loss: Any = 0.0
        self.trainer, self.run, self._folder, self._resumable_data = trainer, run, folder, resumable_data
        self.batches: Batches | None = None
        self.saved: _checkpoint.Saved | None = None
        self._generators: dict[str, Any] | None = None
        self._loss: Any = None
        self._earlier_loss = 0.0
        self._steps_per_epoch, self._step, self._committed = 1, 0, -1
        self.trained = self._save_deferred = self._stopped = False

    @contextlib.contextmanager
    def leading(self) -> Iterator[str]:
        """Wrap the trainer's public methods, those of a subclass too. Give the loop's `resume_from_checkpoint`."""
        trainer, handler = self.trainer, self.trainer.callback_handler
        self.trained, self._committed, self._step_loss = False, -1, 0.0
        with contextlib.ExitStack() as stack:
            self._signpost = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lastgood-")))
            wrappers: list[tuple[Any, str, Callable[..., Any]]] = [
                (trainer, "get_train_dataloader", self._training_data),
                (trainer, "set_initial_training_values", self._point_the_way),
                (trainer, "training_step", self._training_step),
                (handler, "on_epoch_end", self._end_epoch),
                (sys.modules["transformers.trainer"], "skip_first_batches", self._skip_batches),
            ]
            for owner, name, wrapper in wrappers:
                stack.enter_context(patch.object(owner, name, functools.partial(wrapper, getattr(owner, name))))
            handler.callbacks.insert(0, self)
            stack.callback(lambda: handler.callbacks.remove(self))
            stack.callback(lambda: None if self.batches is None else self.batches.loader.close())
            yield str(self._signpost)

    def resume(self) -> None:
        """Restore the live objects, which exist by now."""
        self.run._replicas.know(self.trainer.model_wrapped)
        if self._folder and self.saved:
            _takeover.carry_over(self.trainer, self._folder, self.run, self.batches, self.saved)
        expected, self._folder = self.saved, None
        self.saved, self._generators = _checkpoint.resume(
            self.trainer, self.run, self.batches, self._destination()
        ) or (None, None)
        if (expected and expected.step) != (self.saved and self.saved.step):
            raise Restart
        if rerun := self.run._progress.rerun:
            rerun.leave_commits_to_the_loop()
        if self._guarding:
            self._guarding.resumed(self.saved.step if self.saved else 0)
        self.run._progress.books.set_note("framework", "transformers")

    def restore_generators(self) -> None:
        if self._generators:
            generators.set_global(self._generators)

    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        state.compute_steps(args, state.max_steps)
        if self.saved:
            self._earlier_loss, self._step = (
                _checkpoint.restore(self.trainer, self.batches, self.saved),
                self.saved.step,
            )

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        if self._guarding and not self.saved and self._committed < 0 and not self.trained:
            # So that there is something to go back to.
            self.commit()

    def on_log(self, args: Any, state: Any, *_: Any, logs: dict[str, Any], **__: Any) -> None:
        # The summary of no steps would replace the last step's values.
        if self.trained or not self.saved:
            _logs.record(self.run, state.global_step, logs)
        if (guarding := self._guarding) and guarding.name != "loss" and guarding.name in logs:
            guarding.take(state.global_step, float(logs[guarding.name]))

    def on_train_end(self, args: Any, *_: Any, **__: Any) -> None:
        # `best_model_checkpoint` stays None, since the base class and its callbacks take it for a folder.
        if args.load_best_model_at_end and not self._stopped:
            self.load_best()

    def after_step(self, loss: Any, stock: Callable[[], None]) -> None:
        """Log, evaluate and save. This is called after each step, and again with the same step at an epoch's end."""
        if self._stopped:
            return
        state, self._loss = self.trainer.state, loss
        again, self._step = state.global_step == self._step, state.global_step
        self.run._progress.reached(self._step)
        if self._guarding and not again:
            if self._guarding.name == "loss":
                self._guarding.take(self._step, float(self._step_loss))
            self._step_loss = 0.0
            self._roll_back_if_bad()
            self._guarding.step_ended(last=self._step >= state.max_steps)
        if (self._is_epochs_last(again) or self._step >= state.max_steps) and not again:
            # A resume starts at the next epoch, so the checkpoint waits for this one's closing evaluation.
            self._save_deferred, self.trainer.control.should_save = self.trainer.control.should_save, False
            return stock()
        trainer = self.trainer
        if not trainer.accelerator.sync_gradients:
            # Older releases carry the gradients of a stream's last batches into the next epoch.
            trainer.control.should_save = False
            return stock()
        stock()
        # A rerun needs its checkpoint even if this is the last step, and nothing is to be saved.
        may_stop = not trainer.control.should_training_stop or self.run._progress.rerun
        self._stopped = bool(may_stop) and self.run.stop_requested
        finished = self._step >= state.max_steps or self._out_of_patience(None)
        due = self._stopped or self._save_deferred or (finished and trainer.args.save_strategy != "no")
        self._save_deferred = False
        if due and self._committed != self._step:
            trainer._save_checkpoint(trainer.model, None)
            trainer.control = trainer.callback_handler.on_save(trainer.args, state, trainer.control)
        trainer.control.should_training_stop |= self._stopped

    def commit(self) -> None:
        # A value that the step has only just logged may be bad.
        self._roll_back_if_bad()
        _checkpoint.commit(
            self.trainer, self.run, self.batches, _checkpoint.capture(self.trainer, self.batches, self._loss)
        )
        self._committed = self.trainer.state.global_step

    def load_best(self) -> None:
        step, wanted = _settings.best_step(self.run, self.trainer.args), self.trainer.state.best_global_step
        if step is not None:
            with advising("Keep the model's weights and their shapes the same throughout a run."):
                self.run.load(step, into={"model": self.trainer.model})
        if wanted is not None and step != wanted:
            outcome = "the model stays as trained" if step is None else f"step {step} was loaded instead"
            warn(
                [
                    f"the best step, {wanted}, has no checkpoint, so {outcome}. Save at each evaluation, "
                    "and give lastgood.open keep_best along with any other keep_ rule"
                ]
            )

    def _destination(self) -> int | None:
        return self._guarding.destination() if self._guarding else None

    def _roll_back_if_bad(self) -> None:
        if self._guarding and self.run._any(self._guarding.fault is not None):
            self._guarding.decide(self._step)
            raise Restart

    def _training_data(self, stock: Callable[[], Any]) -> Any:
        if not self._resumable_data:
            return stock()
        args = self.trainer.args
        self.batches = Batches(resumable(stock(), seed=args.seed if args.data_seed is None else args.data_seed))
        return self.batches

    def _skip_batches(self, stock: Callable[..., Any], data: Any, *args: Any, **kwargs: Any) -> Any:
        return data if data is self.batches else stock(data, *args, **kwargs)

    def _point_the_way(self, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        values, trainer = stock(*args, **kwargs), self.trainer
        epochs, self._steps_per_epoch, *_, max_steps = values
        if self._folder:
            self.saved = _takeover.read(trainer, self._folder, self.batches, self._steps_per_epoch)
        else:
            self.saved = _checkpoint.peek(self.run, self._destination())
        if (saved := self.saved) is None:
            return values
        # The loop works out the epoch and the batch from this step, which is put right once it has.
        step = saved.step
        if step >= max_steps or self._out_of_patience(saved):
            step = epochs * self._steps_per_epoch
        elif self.batches is not None and "place" in saved.loop:
            epoch, taken = saved.loop["place"]
            step = epoch * self._steps_per_epoch + taken // trainer.args.gradient_accumulation_steps
        settings = {name: getattr(trainer.args, name) for name in ("logging_steps", "eval_steps", "save_steps")}
        state = transformers.TrainerState(global_step=step, train_batch_size=trainer.args.train_batch_size, **settings)
        vars(state).update({name: saved.progress[name] for name in ("num_input_tokens_seen", "stateful_callbacks")})
        state.save_to_json(str(self._signpost / "trainer_state.json"))
        return values

    def _training_step(self, stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        loss, earlier = stock(*args, **kwargs), self._earlier_loss
        self.trained, self._earlier_loss = True, 0.0
        if self._guarding:
            self._step_loss = self._step_loss + loss.detach()
        if not earlier:
            return loss
        # The loop's sum is out of reach, so it gets its saved value with the first loss. `train_loss` must not.
        self.trainer._total_loss_scalar -= earlier
        return loss.new_tensor(earlier, dtype=torch.float32) + loss

    def _end_epoch(self, stock: Callable[..., Any], args: Any, state: Any, control: Any) -> Any:
        return control if self._stopped else stock(args, state, control)

    def _is_epochs_last(self, again: bool) -> bool:
        if (batches := self.batches) is None:
            return self._step % self._steps_per_epoch == 0
        is_last = (has_length(batches) and batches.taken >= len(batches)) or not batches.loader._has_left(batches.epoch)
        if is_last and again:
            batches.set_epoch(batches.epoch + 1)
        # Without a length, the loop would go on asking for batches until it has counted `max_steps`.
        self.trainer.control.should_epoch_stop |= is_last and not again
        return is_last

    def _out_of_patience(self, saved: _checkpoint.Saved | None) -> bool:
        """Return whether early stopping has ended the training. After any other stop, it can go on."""
        for callback in self.trainer.callback_handler.callbacks:
            if isinstance(callback, transformers.EarlyStoppingCallback):
                states = saved.progress["stateful_callbacks"].get(type(callback).__name__, ()) if saved else None
                for state in [callback.state()] if states is None else states:
                    if state["attributes"]["early_stopping_patience_counter"] >= max(
                        callback.early_stopping_patience, 1
                    ):
                        return True
        return False
