"""Carries a stock trainer's `checkpoint-N` folder into a run that has no checkpoint yet."""

import json
import re
from pathlib import Path
from typing import Any

import transformers

from .._errors import NotFoundError, UsageError
from .._run import Run
from .._state.objects import pretrained
from . import _checkpoint, _logs
from ._batches import Batches


def read(trainer: Any, folder: Path, batches: Batches | None, per_epoch: int) -> _checkpoint.Saved:
    """Check that the folder has all that an exact resume needs. The stock trainer would go on without it."""
    if not folder.is_dir():
        raise NotFoundError(f"{folder} is not a folder; resume_from_checkpoint takes a stock trainer's checkpoint-N")
    if trainer.is_fsdp_enabled:
        raise UsageError(
            f"a sharded job cannot go on from the stock trainer's {folder}; start a new job from its weights"
        )
    ranks, rank = trainer.args.world_size, trainer.args.process_index
    generators = f"rng_state_{rank}.pth" if ranks > 1 else "rng_state.pth"
    for name in ("trainer_state.json", "optimizer.pt", "scheduler.pt", generators):
        if not (folder / name).is_file():
            raise UsageError(
                f"{folder} lacks {name}, so its job cannot go on exactly. Give a whole checkpoint-N folder of as many "
                "ranks, or start a new job from its weights with from_pretrained"
            )
    try:
        state = json.loads((folder / "trainer_state.json").read_bytes())
        progress = {name: state.get(name) if name.startswith("best_") else state[name] for name in _checkpoint.PROGRESS}
    except (KeyError, OSError, TypeError, ValueError) as error:
        raise UsageError(f"cannot read {folder / 'trainer_state.json'}: {error!r}; give an earlier folder") from error
    callbacks = (state.get("stateful_callbacks") or {}).items()
    progress["stateful_callbacks"] = {
        name: group if isinstance(group, list) else [group] for name, group in callbacks if name != "TrainerControl"
    }
    step, size = progress["global_step"], trainer.get_total_train_batch_size(trainer.args)
    size = size * (state.get("train_batch_size") or trainer.args.train_batch_size) // trainer.args.train_batch_size
    loop = {"batch_size": size, "losses": [0.0], "last_logged": step}
    if batches is not None:
        loop["place"] = [step // per_epoch, step % per_epoch * trainer.args.gradient_accumulation_steps]
    return _checkpoint.Saved(progress, loop)


def carry_over(trainer: Any, folder: Path, run: Run, batches: Batches | None, saved: _checkpoint.Saved) -> None:
    """Load the folder as the stock trainer does, and commit it with its history."""
    stock, name = transformers.Trainer, str(folder)
    if not pretrained.load_if_renamed(trainer.model, folder):
        stock._load_from_checkpoint(trainer, name)
    stock._load_optimizer_and_scheduler(trainer, name)
    stock._load_scaler(trainer, name)
    stock._load_rng_state(trainer, name)
    if batches is not None:
        batches.set_epoch(saved.loop["place"][0])
        batches.loader._pass_over(saved.loop["place"][1])
    if run.rank == 0:
        _join_imported(run, saved.step)
        for entry in saved.progress["log_history"]:
            _logs.record(run, entry["step"], {key: value for key, value in entry.items() if key != "step"})
    _checkpoint.commit(trainer, run, batches, saved)


def _join_imported(run: Run, last: int) -> None:
    """Copy what was imported from TensorBoard to the trainer's own names: `train/loss` is `loss` there."""
    for name in run.scalar_names():
        if found := re.fullmatch(r"train/(.+)|(eval|test)/(.+)", name):
            for step, value in zip(*(column.tolist() for column in run.scalars(name)), strict=True):
                if step <= last:
                    _logs.record(run, step, {found[1] or f"{found[2]}_{found[3]}": value})
