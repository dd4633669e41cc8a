"""Gives public items the names by which users know them."""

from collections.abc import Iterable
from typing import Any


def publish(module: str, items: Iterable[Any]) -> None:
    """Make reprs, tracebacks and pickles name `module`, so that private modules can be rearranged."""
    for item in items:
        item.__module__ = module
