"""Removes the wrappers of torch.compile and data parallelism from modules and from the names of their weights.

A live wrapper is recognised by its type, since `AveragedModel` has a real `module` of its own. Names are only
relied on for a state dict that came without its module.
"""

import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from .._frameworks import is_torch, loaded_torch
from .adapters import array_adapter
from .memory import strided_adapter
from .nodes import Node


def unwrap(value: Any) -> Any:
    while is_torch(value, "nn.Module") and (child := _wrapped(value)):
        value = getattr(value, child)
    return value


def renamer(module: Any) -> Callable[[str], str] | None:
    """Return a function that removes the wrappers from a state dict's key, or None if the module has none."""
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


def under_live_names(live: Mapping[Any, Any], nodes: dict[Any, Node]) -> dict[Any, Node] | None:
    """Return the nodes under the live names, if wrappers' prefixes are all that the names differ by."""
    if all(key in live for key in nodes) or not any(map(array_adapter, live.values())):
        return None
    for names in _pairings(live, nodes):
        renamed = {names[key]: node for key, node in nodes.items()}
        if len(without_implied(live, renamed)) == len(renamed):
            return renamed
    return None


def without_implied(live: Mapping[Any, Any], nodes: dict[Any, Node]) -> Mapping[Any, Any]:
    """Leave out the weights that are stored only under a name they are tied to, as in Hugging Face's files."""
    if all(key in nodes for key in live):
        return live
    tensors = ((key, value, strided_adapter(value)) for key, value in live.items() if is_torch(value))
    ids = {key: adapter.identity(value) for key, value, adapter in tensors if not adapter.obstacle(value)}
    stored = {identity for key, identity in ids.items() if key in nodes}
    return {key: value for key, value in live.items() if key in nodes or ids.get(key) not in stored}


def _pairings(live: Collection[Any], stored: Collection[Any]) -> Iterator[dict[str, str]]:
    """Yield the ways to give each stored name a live one of its own, from which it differs only by wrappers."""
    if not all(isinstance(name, str) for name in (*live, *stored)):
        return
    for bare in _without_outer_wrappers, _without_any_wrappers:
        ours, theirs = (dict(zip(bare(names), names, strict=True)) for names in (live, stored))
        if len(ours) == len(live) and len(theirs) == len(stored) and theirs.keys() <= ours.keys():
            yield {name: ours[plain] for plain, name in theirs.items()}


def _without_outer_wrappers(names: Collection[str]) -> list[str]:
    """Remove `module.` only where every name starts with it, since elsewhere it may tell two names apart."""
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
