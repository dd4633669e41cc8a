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
_owner = 0


class _Handler:
    """Sets the flags, and then runs the handler that it replaced.

    Each one has its own `previous`: a later handler may call this one, and then be replaced by another of these.
    """

    def __init__(self, previous: Any) -> None:
        # None stands for a handler that Python did not install, and cannot put back.
        self.previous = signal.SIG_DFL if previous is None else previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        forked = os.getpid() != _owner
        listeners = () if forked else tuple(_listeners)
        for listener in listeners:
            listener()
        if callable(self.previous):
            self.previous(number, frame)
        elif self.previous == signal.SIG_DFL and not listeners:
            # No run here has a flag to set. A forked child must still end when its parent terminates it. In the
            # parent, a later handler that calls this one has taken the signal over.
            ends = number == signal.SIGTERM if forked else signal.getsignal(number) is self
            if ends:
                signal.signal(number, signal.SIG_DFL)
                signal.raise_signal(number)


def check_thread() -> None:
    if threading.current_thread() is not threading.main_thread():
        raise UsageError("handle_signals=True needs the run to be opened on the main thread")


def listen(listener: Callable[[], None]) -> None:
    """Call `listener` when either signal arrives, ahead of the handler that the program has."""
    global _owner
    _owner = os.getpid()
    _listeners.append(listener)
    for number in SIGNALS:
        if not isinstance(current := signal.getsignal(number), _Handler):
            signal.signal(number, _Handler(current))


def forget(listener: Callable[[], None]) -> None:
    """Stop calling `listener`, and put the old handlers back once none is left."""
    if listener in _listeners:
        _listeners.remove(listener)
        if not _listeners and threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                if isinstance(current := signal.getsignal(number), _Handler):
                    signal.signal(number, current.previous)


def only_sets_flags(number: int) -> bool:
    """Return whether a signal's handler is ours, with none of the program's behind it."""
    return isinstance(handler := signal.getsignal(number), _Handler) and not callable(handler.previous)
