"""Lightning's training loops, with commits between two batches and between two epochs.

No hook runs at either point. At `on_train_batch_end` the validation and some schedulers are still to come,
and at `on_train_batch_start` the next batch has been taken.
"""

import contextlib
from typing import Any
from unittest.mock import patch

from .._errors import UsageError
from ..torch import Loader
from . import _loop_state, _stock_callbacks
from ._callback import RunCallback
from ._checkpoints import RunCheckpointIO
from ._data import PeekingFetcher, prepared
from ._pl import SIGTERMException, Trainer, _DataFetcher, _FitLoop, _PrefetchDataFetcher, _TrainingEpochLoop, fit_loop
from ._signals import Signals


class _RolledBack(Exception):
    """Leaves the loops, which then start again from the guard's checkpoint."""


class FitLoop(_FitLoop):
    """Commits while it fits. `upcoming` is the step being prepared; values logged before its update belong to it."""

    def __init__(
        self, trainer: Trainer, callback: RunCallback, plugin: RunCheckpointIO, every: int, converts: bool
    ) -> None:
        super().__init__(trainer, trainer.min_epochs, trainer.max_epochs)
        self.epoch_loop = EpochLoop(trainer, trainer.min_steps, trainer.max_steps)
        self._callback, self._plugin, self._every, self._converts = callback, plugin, every, converts
        trainer._signal_connector = self._signals = Signals(trainer)
        self._start()

    def _start(self) -> None:
        self.upcoming = 0
        self._committed = self.epoch_loop.global_step
        self._totals: dict[str, Any] = {}
        self._accumulating = self._cut_short = self._callback._stopped = False

    def run(self) -> None:
        run = self._callback.run
        run._replicas.know(self.trainer.strategy.model, *self.trainer.optimizers)
        if self._plugin.resumed and self.epoch_loop.global_step:
            # The resume came before there was a wrapper.
            run._buckets.restore(run._replicas.wrappers(()))
        if rerun := run._progress.rerun:
            optimizers = self.trainer.optimizers
            rerun.watch({"model": self.trainer.lightning_module}, optimizers[-1] if len(optimizers) > 1 else None)
            rerun.leave_commits_to_the_loop()
        while True:
            self._start()
            if self._plugin.resumed and _stock_callbacks.stopped_early(self.trainer):
                self.trainer.should_stop = True
            with contextlib.suppress(_RolledBack):
                super().run()
                break
            self._resume_again()
        if self._plugin.resumed:
            _stock_callbacks.finish(self.trainer)

    def on_run_start(self) -> None:
        super().on_run_start()
        if guarding := self._callback._guarding:
            guarding.resumed(self.epoch_loop.global_step)

    def _resume_again(self) -> None:
        trainer, connector = self.trainer, self.trainer._checkpoint_connector
        self.epoch_loop._results.clear()
        trainer._logger_connector.reset_metrics()
        trainer.lightning_module.zero_grad()
        self._combined_loader = None
        connector._restore_modules_and_callbacks("lastgood:last")
        connector.restore_training_state()
        connector.resume_end()

    def _guard(self, value: Any, stepped: bool) -> None:
        if guarding := self._callback._guarding:
            step = self.epoch_loop.global_step + (not stepped)
            if value is not None:
                guarding.take(step, float(value))
            if stepped and self._on_any_rank(guarding.fault is not None):
                self._plugin.wait()
                guarding.decide(step)
                raise _RolledBack
            if stepped:
                guarding.step_ended(last=False)

    def setup_data(self) -> None:
        mesh = getattr(self.trainer.strategy, "_device_mesh", None)
        if self._converts and mesh is not None and mesh["tensor_parallel"].size() > 1:
            raise UsageError(
                "resumable_data would give each rank its own samples, and tensor parallelism needs the same ones; "
                "train on a lastgood.torch.Loader with the rank and the world_size of the data-parallel mesh"
            )
        source, before = self._data_source, self._combined_loader
        request, select = source.dataloader, vars(fit_loop)["_select_data_fetcher"]
        # Lightning has no hook for either, and its own fetcher would take a batch before this call returns.
        with (
            patch.object(source, "dataloader", lambda: prepared(request(), self._converts, self.trainer.current_epoch)),
            patch.object(fit_loop, "_select_data_fetcher", lambda *args: self._fetcher(select(*args))),
        ):
            super().setup_data()
        if self._combined_loader is not before:
            loaders = _loop_state.loaders_of(self)
            self._callback.run._progress.follow({f"loader {number}": it for number, it in enumerate(loaders)})

    def _fetcher(self, stock: _DataFetcher) -> _DataFetcher:
        loaders = _loop_state.loaders_of(self)
        if type(stock) is _PrefetchDataFetcher and len(loaders) == 1 and isinstance(loaders[0], Loader):
            return PeekingFetcher()
        if any(isinstance(it, Loader) and it._source.count() is None for it in loaders):
            raise UsageError(
                "Lightning reads a Loader without a length ahead of its checkpoints, unless it is the only one"
            )
        return stock

    def on_advance_start(self) -> None:
        if (
            self._callback._guarding
            and not self._plugin.resumed
            and not self._callback.run._any(bool(self._callback.run.steps()))
        ):
            # So that there is something to go back to.
            self._commit(mid_epoch=False, wait=True)
        self._continue_from_checkpoint(mid_epoch=False)
        super().on_advance_start()

    def before_batch(self) -> None:
        self._continue_from_checkpoint(mid_epoch=True)

    def after_batch(self, *, stepped: bool, validated: bool) -> None:
        loop, self._accumulating = self.epoch_loop, not stepped
        self._callback.run._progress.reached(loop.global_step + (not stepped))
        if guarding := self._callback._guarding:
            self._guard(self.trainer.callback_metrics.get(guarding.name), stepped)
        if loop._num_ready_batches_reached():
            return
        # Committing here, not after the epoch's hooks, lets a higher `max_steps` go on in the same epoch.
        self._cut_short = loop.done
        if not _stock_callbacks.can_commit(self.trainer):
            return
        urgent = stepped and self._is_urgent()
        due = loop.global_step // self._every > self._committed // self._every
        if loop.global_step > self._committed and (self._cut_short or urgent or (stepped and (due or validated))):
            self._commit(mid_epoch=True, wait=self._cut_short or urgent)
        if urgent:
            self._answer()

    def on_advance_end(self) -> None:
        if self._callback._stopped:
            raise StopIteration
        self.upcoming, self._totals = 0, {}
        super().on_advance_end()
        # Under manual optimization, a gradient can build up across an epoch's end.
        if not self._cut_short and not self._accumulating and _stock_callbacks.can_commit(self.trainer):
            self._commit(mid_epoch=False, wait=(urgent := self._is_urgent()))
            if urgent:
                self._answer()

    def on_run_end(self) -> None:
        if self.epoch_loop.global_step > self._committed:
            self._commit(mid_epoch=False, wait=True)
        self._plugin.wait()
        super().on_run_end()

    def merge_totals(self) -> None:
        if self._totals:
            _loop_state.merge_totals(self.trainer, self._totals)

    def _continue_from_checkpoint(self, *, mid_epoch: bool) -> None:
        loop_state = self._plugin.resumed
        if loop_state and loop_state["mid_epoch"] == mid_epoch:
            _loop_state.restore(self.trainer, loop_state)
            self._plugin.resumed, self._totals = None, loop_state["totals"]
        self.upcoming = self.epoch_loop.global_step + 1

    def _commit(self, *, mid_epoch: bool, wait: bool) -> None:
        loop_state = _loop_state.capture(self.trainer, mid_epoch=mid_epoch)
        loop_state["totals"].update(self._totals)
        self._plugin.commit(self.trainer, loop_state)
        self._committed = self.epoch_loop.global_step
        if wait:
            self._plugin.wait()

    def _is_urgent(self) -> bool:
        signals = self._signals
        return self._on_any_rank(self._callback.run.stop_requested or signals.terminated or signals.requeue_due)

    def _answer(self) -> None:
        """Do what was asked, now that the commit is durable."""
        self._plugin.wait()
        if self._on_any_rank(self._signals.requeue_due):
            self._signals.requeue()
        if self._on_any_rank(self._callback.run.stop_requested):
            # `should_stop` would yield to `min_epochs`, and run the hooks of an epoch's end on part of one.
            self._callback._stopped = True
            raise StopIteration
        if self._on_any_rank(self._signals.terminated):
            self._signals.received_sigterm = True
            raise SIGTERMException

    def _on_any_rank(self, decision: bool) -> bool:
        return self.trainer.strategy.reduce_boolean_decision(decision, all=False)


class EpochLoop(_TrainingEpochLoop):
    @property
    def _fit(self) -> FitLoop:
        assert isinstance(self.trainer.fit_loop, FitLoop)
        return self.trainer.fit_loop

    def _broadcast_sigterm_tensor(self) -> None:
        """Do nothing: the ranks agree on a signal after the update."""

    def advance(self, data_fetcher: _DataFetcher) -> None:
        self._fit.before_batch()
        super().advance(data_fetcher)
        self._fit.merge_totals()

    def on_advance_end(self, data_fetcher: _DataFetcher) -> None:
        fit, validations = self._fit, self.val_loop.batch_progress.total
        stepped, fit.upcoming, before = self.global_step >= fit.upcoming, 0, validations.ready
        super().on_advance_end(data_fetcher)
        fit.after_batch(stepped=stepped, validated=validations.ready != before)
