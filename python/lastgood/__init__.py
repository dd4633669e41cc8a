"""A crash-safe store for training runs: kill the job at any instant, and it resumes to the same bits.

with lastgood.open("runs/gpt2") as run:
    done = run.resume(state)
    for step in range(done + 1, 10_001):
        run.log(step, {"loss": train_step(next(loader))})
        if step % 100 == 0:
            run.commit_async(step, state)
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ._counters import Counters, Usage
from ._data import Batches, Dataset, Rows
from ._debugger import FoldedHit, Hit, Recorded, Replay, Stats
from ._errors import (
    ClosedError,
    DamageError,
    Error,
    LockedError,
    MemoryLimitError,
    MismatchError,
    NotFoundError,
    RunWarning,
    UnavailableError,
    UnsupportedValueError,
    UsageError,
)
from ._native import VERSION
from ._run import Attempt, Difference, PendingCommit, Run, open
from ._sessions import Session, Sessions, Space, Variable

__version__ = VERSION
__all__ = [
    "Attempt",
    "Batches",
    "ClosedError",
    "Counters",
    "DamageError",
    "Dataset",
    "Difference",
    "Error",
    "FoldedHit",
    "Hit",
    "LockedError",
    "MemoryLimitError",
    "MismatchError",
    "NotFoundError",
    "PendingCommit",
    "Recorded",
    "Replay",
    "Rows",
    "Run",
    "RunWarning",
    "Session",
    "Sessions",
    "Space",
    "Stats",
    "UnavailableError",
    "UnsupportedValueError",
    "Usage",
    "UsageError",
    "Variable",
    "open",
]

if TYPE_CHECKING:
    from . import lightning as lightning
    from . import torch as torch
    from . import transformers as transformers
    from . import xgboost as xgboost
else:

    def __getattr__(name: str) -> ModuleType:
        # A framework's module, and so the framework, is imported when it is first used.
        if name in ("lightning", "torch", "transformers", "xgboost"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
