"""Turns SIGTERM and SIGUSR1 into a flag. Committing from a handler could capture half an update."""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from ._errors import UsageError

SIGNALS = (signal.SIGTERM, signal.SIGUSR1)

_listeners: list[Callable[[], None]] = []
_previous: dict[signal.Signals, Any] = {}
_owner = 0


def check_thread() -> None:
    if threading.current_thread() is not threading.main_thread():
        raise UsageError("handle_signals=True needs the run to be opened on the main thread")


def listen(listener: Callable[[], None]) -> None:
    """Call `listener` when either signal arrives."""
    global _owner
    _owner = os.getpid()
    _listeners.append(listener)
    for number in SIGNALS:
        if signal.getsignal(number) is not _handle:
            _previous[number] = signal.signal(number, _handle)


def forget(listener: Callable[[], None]) -> None:
    """Stop calling `listener`, and put the old handlers back once none is left."""
    if listener in _listeners:
        _listeners.remove(listener)
        if not _listeners and threading.current_thread() is threading.main_thread():
            _restore()


def _restore() -> None:
    for number, handler in _previous.items():
        if signal.getsignal(number) is _handle:
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def _handle(number: int, frame: FrameType | None) -> None:
    if _listeners and os.getpid() == _owner:
        for listener in _listeners:
            listener()
    elif os.getpid() == _owner or number == signal.SIGTERM:
        # Nobody here reads a flag. A forked child must still end when its parent terminates it.
        _restore()
        signal.raise_signal(number)
