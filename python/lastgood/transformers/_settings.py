"""Derives a run's config, retention and best checkpoint from `TrainingArguments`."""

import math
import os
from typing import Any, Literal

from .. import _native, _open, _run
from .._arguments import path_of
from .._errors import UsageError

# Only these are stored. The others include tokens, paths and ranks, which are secret or differ between starts.
_CONFIG = (
    "adam_beta1",
    "adam_beta2",
    "adam_epsilon",
    "bf16",
    "data_seed",
    "fp16",
    "gradient_accumulation_steps",
    "learning_rate",
    "lr_scheduler_type",
    "max_grad_norm",
    "max_steps",
    "num_train_epochs",
    "optim",
    "per_device_train_batch_size",
    "seed",
    "warmup_steps",
    "weight_decay",
)


def open_run(path: str | os.PathLike[str], args: Any, options: dict[str, Any]) -> _run.Run:
    settings, last, best = args.to_dict(), _limit(args), _best_rule(args)
    # `keep_best` alone would remove every other checkpoint.
    every = 1 if best and not last else None
    config = {name: settings[name] for name in _CONFIG}
    return _open.open(path, config=config, keep_last=last, keep_every=every, keep_best=best, **options)


def check_run(run: object, args: Any, options: dict[str, Any]) -> None:
    if not isinstance(run, _run.Run | str | os.PathLike):
        raise UsageError(f"run must be a path or a lastgood.Run, not {run!r}")
    if not isinstance(run, _run.Run):
        _native.url(path_of(run, "a run's path"))
    elif options:
        raise UsageError(f"the run is open already; pass {', '.join(options)} to lastgood.open, or pass a path here")
    elif last := _limit(args):
        best = f", keep_best={rule!r}" if (rule := _best_rule(args)) else ""
        raise UsageError(
            f"an open run has its own retention: unset save_total_limit, and pass keep_last={last}{best} "
            "to lastgood.open; or pass the run's path"
        )


def best_step(run: _run.Run, args: Any) -> int | None:
    """Return the checkpoint with the best metric. NaN never wins, and of equals the earliest does."""
    rule = _best_rule(args)
    if rule is None or rule[0] not in run.scalar_names():
        return None
    kept, sign = set(run.steps()), 1 if rule[1] == "min" else -1
    scores = zip(*(column.tolist() for column in run.scalars(rule[0])), strict=True)
    ranked = [(sign * value, int(step)) for step, value in scores if step in kept and not math.isnan(value)]
    return min(ranked)[1] if ranked else None


def _limit(args: Any) -> int | None:
    return args.save_total_limit if (args.save_total_limit or 0) > 0 else None


def _best_rule(args: Any) -> tuple[str, Literal["min", "max"]] | None:
    if args.metric_for_best_model is None:
        return None
    return "eval_" + args.metric_for_best_model.removeprefix("eval_"), "max" if args.greater_is_better else "min"
