"""Seeing through the wrappers of torch.compile and data parallelism.

Live wrappers are known by type, since `AveragedModel` has a real `module`. Only a state dict that came without its
module is judged by its names.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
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


def pairings(live: Collection[Any], stored: Collection[Any]) -> Iterator[dict[str, str]]:
    """Yield the ways to give each stored name a live one of its own, from which it differs only by wrappers."""
    if not all(isinstance(name, str) for name in (*live, *stored)):
        return
    for bare in _without_outer_wrappers, _without_any_wrappers:
        ours, theirs = (dict(zip(bare(names), names, strict=True)) for names in (live, stored))
        if len(ours) == len(live) and len(theirs) == len(stored) and theirs.keys() <= ours.keys():
            yield {name: ours[plain] for plain, name in theirs.items()}


def _without_outer_wrappers(names: Collection[str]) -> list[str]:
    """Keep a `module` that only some names have, which may be all that tells two of them apart."""
    bare = [_without(name, ("_orig_mod",)) for name in names]
    while bare and all(name.startswith("module.") for name in bare):
        bare = [name.removeprefix("module.") for name in bare]
    return bare


def _without_any_wrappers(names: Collection[str]) -> list[str]:
    return [_without(name, ("_orig_mod", "module")) for name in names]


def _without(name: str, wrappers: tuple[str, ...]) -> str:
    *owners, last = name.split(".")
    return ".".join([*(owner for owner in owners if owner not in wrappers), last])


def _wrapped(module: Any) -> str | None:
    nn, dynamo = loaded_torch().nn, sys.modules.get("torch._dynamo.eval_frame")
    if dynamo and isinstance(module, dynamo.OptimizedModule):
        return "_orig_mod"
    return "module" if isinstance(module, (nn.parallel.DistributedDataParallel, nn.DataParallel)) else None
