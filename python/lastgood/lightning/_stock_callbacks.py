"""Completes the resume for those of Lightning's callbacks that change the weights or the schedule."""

from typing import Any

import torch
from torch.nn.utils import prune

from ._pl import ModelPruning, StochasticWeightAveraging, Trainer


def masks(trainer: Trainer) -> dict[str, Any]:
    """Return each pruned weight's mask and its values before that. Lightning's checkpoint has only their product."""
    if not _of(trainer, ModelPruning):
        return {}
    module = trainer.lightning_module
    buffers = dict(module.named_buffers())
    originals = ((name.removesuffix("_orig"), it) for name, it in module.named_parameters() if name.endswith("_orig"))
    return {name: (it.detach(), buffers[f"{name}_mask"]) for name, it in originals if f"{name}_mask" in buffers}


def unmask(trainer: Trainer, weights: dict[str, Any], saved: dict[str, Any]) -> None:
    """Give stored weights the names that a model has before it is pruned."""
    live = dict(trainer.lightning_module.named_parameters())
    for name, (original, mask) in saved.items():
        if name in live and weights.pop(f"{name}_orig", None) is not None:
            del weights[f"{name}_mask"]
            weights[name] = original * mask


def restore(trainer: Trainer, saved: dict[str, Any]) -> None:
    for path, (original, mask) in saved.items():
        owner, _, name = path.rpartition(".")
        module = trainer.lightning_module.get_submodule(owner)
        if not hasattr(module, f"{name}_orig"):
            prune.identity(module, name)  # type: ignore[no-untyped-call]
        with torch.no_grad():
            getattr(module, f"{name}_orig").copy_(original)
            getattr(module, f"{name}_mask").copy_(mask)
    for averaging in _of(trainer, StochasticWeightAveraging):
        if averaging._scheduler_state is not None and trainer.current_epoch <= averaging.swa_end:
            # This hook puts its scheduler back, and making that takes a step of the rate.
            rates = [group["lr"] for group in trainer.optimizers[0].param_groups]
            averaging.on_train_epoch_start(trainer, trainer.lightning_module)
            for group, rate in zip(trainer.optimizers[0].param_groups, rates, strict=True):
                group["lr"] = rate


def can_commit(trainer: Trainer) -> bool:
    """Return False from the start of the extra epoch in which SWA renews the batch norms, until its end.

    Lightning ends that epoch with an update from the gradients of the epoch before, which no checkpoint has.
    """
    averagings = _of(trainer, StochasticWeightAveraging)
    return not any(it._model_contains_batch_norm and trainer.current_epoch == it.swa_end + 1 for it in averagings)


def finish(trainer: Trainer) -> None:
    """Put the averaged weights in the model, for a fit that had ended already and so runs no hook."""
    for callback in vars(trainer)["callbacks"]:
        # After its extra epoch for batch norms, the checkpoint has the averaged weights.
        is_swa = isinstance(callback, StochasticWeightAveraging) and not callback._model_contains_batch_norm
        if is_swa or any(kind.__name__ == "WeightAveraging" for kind in type(callback).__mro__):
            callback.on_train_end(trainer, trainer.lightning_module)


def stopped_early(trainer: Trainer) -> bool:
    def has_stopped(callback: Any) -> bool:
        if hasattr(callback, "stopping_reason"):
            return bool(callback.stopping_reason.name != "NOT_STOPPED")
        return bool(callback.stopped_epoch or callback.wait_count >= max(callback.patience, 1))

    return any(map(has_stopped, trainer.early_stopping_callbacks))


def _of(trainer: Trainer, kind: type) -> list[Any]:
    return [callback for callback in vars(trainer)["callbacks"] if isinstance(callback, kind)]
