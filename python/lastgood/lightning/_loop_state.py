"""Saves and restores the state of Lightning's loops, which an exact resume needs and its checkpoint leaves out."""

from typing import Any

import torch

from .._state.objects import generators
from ..torch import Loader
from . import _stock_callbacks
from ._pl import Trainer, _EvaluationLoop, _FitLoop


def capture(trainer: Trainer, *, mid_epoch: bool) -> dict[str, Any]:
    results = trainer.fit_loop.epoch_loop._results
    return {
        "mid_epoch": mid_epoch,
        "loaders": [loader.state_dict() for loader in _loaders(trainer)],
        "loaded_in_epoch": trainer.fit_loop._last_train_dl_reload_epoch,
        "masks": _stock_callbacks.masks(trainer),
        "accumulate": trainer.accumulate_grad_batches,
        "monitored": dict(trainer._logger_connector._callback_metrics),
        "totals": {
            key: (metric.value, getattr(metric, "cumulated_batch_size", None))
            for key, metric in results.items()
            if mid_epoch and metric.is_tensor and metric.meta.on_epoch and not metric.has_reset
        },
    }


def restore(trainer: Trainer, saved: dict[str, Any]) -> None:
    """Make the loops go on as if they had never stopped."""
    fit = trainer.fit_loop
    # A loop that knows of a restart skips some scheduler steps and repeats others.
    for loop in fit, fit.epoch_loop, fit.epoch_loop.val_loop:
        loop._restarting = False
        getattr(loop, "on_iteration_done", lambda: None)()
    _stock_callbacks.restore(trainer, saved.get("masks", {}))
    if saved["mid_epoch"]:
        # An accumulation schedule only sets this at the start of an epoch.
        trainer.accumulate_grad_batches = saved["accumulate"]
    else:
        for loader, state in zip(_loaders(trainer), saved["loaders"], strict=False):
            loader.load_state_dict(state)
            if not loader._has_left(state["epoch"]) and loader.epoch == state["epoch"]:
                # Lightning never asks the loader for an epoch's end.
                loader._source.begin(loader.epoch + 1)
    fit._combined_loader_states_to_load = []
    fit._last_train_dl_reload_epoch = saved["loaded_in_epoch"]
    trainer._logger_connector._callback_metrics.update(saved["monitored"])
    generators.set_global(saved["generators"])


def merge_totals(trainer: Trainer, totals: dict[str, Any]) -> None:
    """Move the saved part of each `on_epoch` value into its metric, which exists only once it has been logged."""
    results = trainer.fit_loop.epoch_loop._results
    for key in totals.keys() & results.keys():
        metric, (value, count) = results[key], totals.pop(key)
        meta = metric.meta
        merge = torch.maximum if meta.is_max_reduction else torch.minimum if meta.is_min_reduction else torch.add
        metric.value = merge(metric.value, value.to(metric.value.device))
        if count is not None:
            metric.cumulated_batch_size = metric.cumulated_batch_size + count.to(metric.value.device)


def loaders_of(loop: _FitLoop | _EvaluationLoop) -> list[Any]:
    return [] if loop._combined_loader is None else loop._combined_loader.flattened


def _loaders(trainer: Trainer) -> list[Loader]:
    return [loader for loader in loaders_of(trainer.fit_loop) if isinstance(loader, Loader)]
