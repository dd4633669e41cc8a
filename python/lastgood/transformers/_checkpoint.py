"""Commits a trainer's state, and restores it."""

from typing import Any, NamedTuple

from transformers.trainer_callback import ExportableState

from .._errors import warn
from .._run import Run
from .._state import advising
from .._state.objects import generators
from ._batches import Batches

# The other fields of `TrainerState` follow from this start's arguments.
_PROGRESS = (
    "epoch",
    "global_step",
    "num_input_tokens_seen",
    "total_flos",
    "log_history",
    "best_metric",
    "best_global_step",
)


class Resumed(NamedTuple):
    """Holds the values that are restored only after the loop has started, because its start resets or uses them."""

    generators: dict[str, Any]
    losses: list[float]
    last_logged: int


def commit(trainer: Any, run: Run, batches: Batches | None) -> None:
    trainer.store_flos()
    callbacks = {name: [one.state() for one in group] for name, group in _stateful_callbacks(trainer).items()}
    progress = {name: getattr(trainer.state, name) for name in _PROGRESS}
    progress["stateful_callbacks"] = callbacks
    loop = {
        "batch_size": trainer.get_total_train_batch_size(trainer.args),
        # Each rank's sum since the last log, without which the next average would differ.
        "losses": trainer.accelerator.gather(trainer._tr_loss.reshape(1)).tolist(),
        "last_logged": trainer._globalstep_last_logged,
    }
    if batches is not None:
        loop["place"] = [batches.epoch, batches.taken]
    run.commit(trainer.state.global_step, {**_live(trainer, batches), "trainer": progress, "loop": loop})


def resume(trainer: Any, run: Run, batches: Batches | None) -> Resumed | None:
    state = {**_live(trainer, batches), "trainer": None, "loop": None}
    advice = "Give the Trainer the model, optimizer and resumable_data that this run was trained with, or a new run."
    with advising(advice):
        run.resume(state)
    if (loop := state["loop"]) is None:
        return None
    vars(trainer.state).update(state["trainer"])
    _restore_callbacks(trainer)
    if batches is not None:
        batches.epoch, batches.taken = loop["place"]
    elif (size := trainer.get_total_train_batch_size(trainer.args)) != loop["batch_size"]:
        warn([f"a step took {loop['batch_size']} samples and now takes {size}, so some will be repeated or skipped"])
    return Resumed(generators.get_global(), loop["losses"], loop["last_logged"])


def restore_average(trainer: Any, resumed: Resumed) -> None:
    losses, mean = resumed.losses, sum(resumed.losses) / len(resumed.losses)
    trainer._tr_loss.fill_(losses[trainer.args.process_index] if len(losses) == trainer.args.world_size else mean)
    trainer._globalstep_last_logged = resumed.last_logged
    # The closing `train_loss` is divided by this call's steps, so it must not count earlier ones.
    trainer._total_loss_scalar -= mean


def _live(trainer: Any, batches: Batches | None) -> dict[str, Any]:
    state = {"model": trainer.model, "optimizer": trainer.optimizer, "scheduler": trainer.lr_scheduler}
    if trainer.accelerator.scaler is not None:
        state["scaler"] = trainer.accelerator.scaler
    if batches is not None:
        state["loader"] = batches.loader
    return state


def _stateful_callbacks(trainer: Any) -> dict[str, list[Any]]:
    groups: dict[str, list[Any]] = {}
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, ExportableState):
            groups.setdefault(type(callback).__name__, []).append(callback)
    return groups


def _restore_callbacks(trainer: Any) -> None:
    if trainer.args.restore_callback_states_from_checkpoint:
        trainer._load_callback_state()
        return
    for name, group in _stateful_callbacks(trainer).items():
        for callback, stored in zip(group, trainer.state.stateful_callbacks.get(name, ()), strict=False):
            for attribute, value in stored.get("attributes", {}).items():
                setattr(callback, attribute, value)
