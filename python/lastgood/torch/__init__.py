"""Helpers for PyTorch training loops."""

import importlib
from typing import TYPE_CHECKING

from ._loader import BatchInfo, Loader
from ._rows import sparse_rows
from ._watch import Watcher, watch

__all__ = ["BatchInfo", "Loader", "StorageReader", "StorageWriter", "Watcher", "sparse_rows", "watch"]

if TYPE_CHECKING:
    from ._checkpoint import StorageReader, StorageWriter
else:

    def __getattr__(name: str) -> type:
        # Importing torch.distributed.checkpoint takes about a second.
        if name in ("StorageReader", "StorageWriter"):
            return getattr(importlib.import_module(f"{__name__}._checkpoint"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
