"""Stores a trainer's logs as a run's scalars."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

from .._run import Run

# These values need not repeat after a resume: clocks, memory, and the summary of one call of `train`.
_GAUGE = re.compile(r"(runtime|_time|_per_second)$|_mem_|^(train_loss|total_flos)$")


def record(run: Run, step: int, logs: Mapping[str, Any]) -> None:
    """Log the numbers. `compute_metrics` may also return lists and text, which stay in `log_history`."""
    scalars = {name: value for name, value in logs.items() if _is_number(value)}
    for gauge in (False, True):
        if values := {name: value for name, value in scalars.items() if bool(_GAUGE.search(name)) == gauge}:
            run.log(step, values, gauge=gauge)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) or (getattr(value, "ndim", None) == 0 and _is_number(value.item()))
