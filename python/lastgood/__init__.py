"""A crash-safe store for training runs: kill the job at any instant, and it resumes to the same bits.

with lastgood.open("runs/gpt2") as run:
    for step in run.loop(state, 10_000, commit_every="5min"):
        run.log(step, {"loss": train_step(next(loader))})
"""

import importlib as _importlib
import typing as _typing

from . import _native, _public
from ._counters import Counters
from ._data import Batches, Dataset, Rows
from ._errors import (
    ClosedError,
    DamageError,
    DependencyError,
    Error,
    GuardError,
    LockedError,
    MemoryLimitError,
    MismatchError,
    NotFoundError,
    RunWarning,
    UnavailableError,
    UnsupportedValueError,
    UsageError,
)
from ._guard import Guard, Rollback
from ._listing import runs
from ._media import Audio, Histogram, Image, Table
from ._open import open
from ._results import Attempt, Difference, FoldedHit, Hit, Recorded, Replay, Stats, Usage, Variable
from ._run import PendingCommit, Run
from ._sessions import Session, Sessions, Space

__version__ = _native.VERSION
__all__ = [
    "Attempt",
    "Audio",
    "Batches",
    "ClosedError",
    "Counters",
    "DamageError",
    "Dataset",
    "DependencyError",
    "Difference",
    "Error",
    "FoldedHit",
    "Guard",
    "GuardError",
    "Histogram",
    "Hit",
    "Image",
    "LockedError",
    "MemoryLimitError",
    "MismatchError",
    "NotFoundError",
    "PendingCommit",
    "Recorded",
    "Replay",
    "Rollback",
    "Rows",
    "Run",
    "RunWarning",
    "Session",
    "Sessions",
    "Space",
    "Stats",
    "Table",
    "UnavailableError",
    "UnsupportedValueError",
    "Usage",
    "UsageError",
    "Variable",
    "open",
    "runs",
]
_public.publish(__name__, map(globals().get, __all__))

if _typing.TYPE_CHECKING:
    from . import lightning as lightning
    from . import torch as torch
    from . import transformers as transformers
    from . import xgboost as xgboost
else:

    def __getattr__(name: str) -> object:
        # A framework's module, and so the framework, is imported when it is first used.
        if name in ("lightning", "torch", "transformers", "xgboost"):
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
