"""Helpers for PyTorch training loops."""

from ._loader import BatchInfo, Loader

__all__ = ["BatchInfo", "Loader"]
