"""Keeps Python's cycle collector out of a walk over a state.

A walk makes several objects for each tensor, none of them garbage. They would set off full collections, and with a
framework imported, those take longer than the walk.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_is_paused = False


@contextmanager
def paused() -> Iterator[None]:
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


# A loader's `state_dict` may fork its workers.
os.register_at_fork(after_in_child=_resume)
