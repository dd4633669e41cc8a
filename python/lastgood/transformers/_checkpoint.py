"""Commits a trainer's state, and restores it."""

import contextlib
from typing import Any, NamedTuple

from transformers.trainer_callback import ExportableState

from .._errors import DamageError, warn
from .._run import Run
from .._state import advising
from .._state.objects import generators
from ._batches import Batches

# The other fields of `TrainerState` follow from this start's arguments.
PROGRESS = (
    "epoch",
    "global_step",
    "num_input_tokens_seen",
    "total_flos",
    "log_history",
    "best_metric",
    "best_global_step",
)
# What TRL's trainers count between steps, and leave out of their own checkpoints.
_COUNTERS = "_total_train_tokens", "_metrics"
_ADVICE = "Use the model, optimizer and resumable_data that this run was trained with, or give it a new run."


class Saved(NamedTuple):
    """What a checkpoint holds beside the live objects: a part of `TrainerState`, and the loop's own variables."""

    progress: dict[str, Any]
    loop: dict[str, Any]

    @property
    def step(self) -> int:
        return int(self.progress["global_step"])


def capture(trainer: Any, batches: Batches | None, loss: Any) -> Saved:
    """`loss` is this rank's sum since the last log, without which the next average would differ."""
    trainer.store_flos()
    progress = {name: getattr(trainer.state, name) for name in PROGRESS}
    groups = _stateful_callbacks(trainer).items()
    progress["stateful_callbacks"] = {name: [one.state() for one in group] for name, group in groups}
    loop = {
        "batch_size": trainer.get_total_train_batch_size(trainer.args),
        "losses": [0.0] if loss is None else trainer.accelerator.gather(loss.reshape(1)).tolist(),
        "last_logged": trainer._globalstep_last_logged,
        "counters": {name: vars(trainer)[name] for name in _COUNTERS if name in vars(trainer) and _is_trl(trainer)},
    }
    if batches is not None:
        loop["place"] = [batches.epoch, batches.taken]
    return Saved(progress, loop)


def commit(trainer: Any, run: Run, batches: Batches | None, saved: Saved) -> None:
    run.commit(saved.step, {**_live(trainer, batches), "trainer": saved.progress, "loop": saved.loop})


def peek(run: Run, step: int | None) -> Saved | None:
    """Return what a resume will find, unless that meets damage. The loop asks for it before there is an optimizer."""
    state: dict[str, Any] = {"trainer": None, "loop": None}
    with contextlib.suppress(DamageError), advising(_ADVICE):
        if run.steps():
            run.load(step, into=state)
    return state["loop"] and Saved(state["trainer"], state["loop"])


def resume(trainer: Any, run: Run, batches: Batches | None, step: int | None) -> tuple[Saved, dict[str, Any]] | None:
    """Return the checkpoint's values, and the generators, which the loop's start draws from once more."""
    state: dict[str, Any] = {**_live(trainer, batches), "trainer": None, "loop": None}
    with advising(_ADVICE):
        run.resume(state, step)
    return state["loop"] and (Saved(state["trainer"], state["loop"]), generators.get_global())


def restore(trainer: Any, batches: Batches | None, saved: Saved) -> float:
    """Put the saved values in place, once the loop has set its own. Return this rank's sum of losses."""
    loop = saved.loop
    vars(trainer.state).update(saved.progress)
    vars(trainer).update(loop.get("counters", {}))
    for name, group in _stateful_callbacks(trainer).items():
        for callback, stored in zip(group, saved.progress["stateful_callbacks"].get(name, ()), strict=False):
            for attribute, value in stored.get("attributes", {}).items():
                setattr(callback, attribute, value)
    if batches is not None:
        batches.epoch, batches.taken = loop["place"]
    elif (size := trainer.get_total_train_batch_size(trainer.args)) != loop["batch_size"]:
        warn([f"a step took {loop['batch_size']} samples and now takes {size}, so some will be repeated or skipped"])
    losses, mean = loop["losses"], sum(loop["losses"]) / len(loop["losses"])
    trainer._globalstep_last_logged, trainer._initial_global_step = loop["last_logged"], saved.step
    return float(losses[trainer.args.process_index] if len(losses) == trainer.args.world_size else mean)


def _is_trl(trainer: Any) -> bool:
    return any(kind.__module__.startswith("trl.") for kind in type(trainer).__mro__)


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
