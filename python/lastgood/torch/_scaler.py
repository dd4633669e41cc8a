"""Adds a hook after `GradScaler.step`, since a scaler that skips an update calls none of torch's own hooks."""

import functools
from collections.abc import Callable
from typing import Any

from torch.amp.grad_scaler import GradScaler

_hooks: list[Callable[[Any], None]] = []
_original = GradScaler.step


@functools.wraps(_original)
def _step(scaler: GradScaler, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    result = _original(scaler, optimizer, *args, **kwargs)
    for hook in list(_hooks):
        hook(optimizer)
    return result


class ScalerHook:
    """Calls `hook` with the optimizer until it is removed."""

    def __init__(self, hook: Callable[[Any], None]) -> None:
        self._hook = hook
        _hooks.append(hook)
        if GradScaler.step is _original:
            GradScaler.step = _step  # type: ignore[method-assign, assignment]

    def remove(self) -> None:
        _hooks.remove(self._hook)
        if not _hooks and vars(GradScaler)["step"] is _step:
            GradScaler.step = _original  # type: ignore[method-assign]
