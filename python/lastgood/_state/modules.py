"""Seeing through the wrappers of torch.compile and data parallelism. They are known by type, never by a prefix."""

import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from .kinds import is_torch, loaded_torch


def unwrap(value: Any) -> Any:
    while is_torch(value, "nn.Module") and (child := _wrapped(value)):
        value = getattr(value, child)
    return value


def renamer(module: Any) -> Callable[[str], str] | None:
    """Return what takes wrapped submodules out of the keys of a state dict, if there are any."""
    found = ((name, _wrapped(inner)) for name, inner in module.named_modules(remove_duplicate=False))
    wrappers = {f"{name}.{child}" for name, child in found if child}

    def rename(key: str) -> str:
        parts = key.split(".")
        return ".".join(part for i, part in enumerate(parts) if ".".join(parts[: i + 1]) not in wrappers)

    return rename if wrappers else None


def state_dict(module: Any) -> Any:
    state, rename = module.state_dict(), renamer(module)
    if rename is None:
        return state
    renamed = OrderedDict((rename(key), value) for key, value in state.items())
    if hasattr(state, "_metadata"):
        vars(renamed)["_metadata"] = OrderedDict((rename(key), value) for key, value in state._metadata.items())
    return renamed


def _wrapped(module: Any) -> str | None:
    nn, dynamo = loaded_torch().nn, sys.modules.get("torch._dynamo.eval_frame")
    if dynamo and isinstance(module, dynamo.OptimizedModule):
        return "_orig_mod"
    return "module" if isinstance(module, (nn.parallel.DistributedDataParallel, nn.DataParallel)) else None
