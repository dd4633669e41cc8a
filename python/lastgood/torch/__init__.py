"""Helpers for PyTorch training loops."""

from ._loader import BatchInfo, Loader
from ._rows import sparse_rows
from ._watch import Watcher, watch

__all__ = ["BatchInfo", "Loader", "Watcher", "sparse_rows", "watch"]
