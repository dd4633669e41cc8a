"""Helpers for PyTorch training loops."""

from ._loader import BatchInfo, Loader
from ._watch import Watcher, watch

__all__ = ["BatchInfo", "Loader", "Watcher", "watch"]
