"""The adapters for JAX's pytrees and Grain's iterators.

A pytree is stored as its children by name. The live one gives the structure, with its functions and static fields.
"""

import functools
import sys
from collections.abc import Iterable
from typing import Any

from ..._frameworks import is_jax, loaded_jax
from ..adapters import Adapter, adapter_of
from ..encode import Encoder, object_node
from ..nodes import Node, Path, contents, tag_of
from ..plan import SKIPPED, Plan
from .containers import PlainValues


class Pytrees(Adapter):
    """A restore gives a new tree and leaves the live one alone, since two keys of a state often share one.

    Only NNX's modules and optimizers, which are meant to change, are restored in place.
    """

    in_place = True

    def matches(self, value: Any) -> bool:
        if (jax := loaded_jax()) is None or value is None or not jax.tree_util.is_tree_node(type(value)):
            return False
        return not isinstance(value, dict | list | tuple) or any(map(is_jax, _leaves(value)))

    def members(self, value: Any) -> Iterable[Any]:
        return _children(value)[0].values()

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        children = {key: None if _is_static(child) else child for key, child in _children(value)[0].items()}
        if _is_nnx(value, "Variable"):
            (child,) = children.values()
            return encoder.node(child, path)
        return encoder.plain(type(value)(children.values()) if type(value) in (list, tuple) else children, path)

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        (children, structure), nodes = _children(live), _named_nodes(plan, node)
        is_mutable, was_within = _is_nnx(live, "Pytree"), plan.within_nnx
        if _is_nnx(live, "Variable"):
            (child,) = children.values()
            # Orbax gives a variable's value a level of its own.
            value = adapter_of(child).restore(
                child, nodes["value"] if set(nodes or ()) == {"value"} else node, plan, path
            )
            if value is SKIPPED:
                return live
            if was_within:
                plan.defer(path, functools.partial(live.set_raw_value, value))
            return live if was_within else structure.unflatten([value])
        if nodes is None:
            return plan.mismatch(path, f"a {type(live).__name__} here, but not in the checkpoint")
        keys = {str(key): key for key in children}
        static = {key for key, child in children.items() if _is_static(child)}
        stored = {keys.get(name, name): it for name, it in nodes.items() if keys.get(name, name) not in static}
        plan.within_nnx |= is_mutable
        found = plan.entries({key: it for key, it in children.items() if key not in static}, stored, path)
        plan.within_nnx = was_within
        changed = {key: value for key, value in found.items() if value is not children[key]}
        if not is_mutable and changed:
            new = structure.unflatten((children | changed).values())
            # JAX sorts a dict's keys.
            return {key: new[key] for key in live} if type(live) is dict else new
        for key, value in changed.items():
            plan.defer(path, functools.partial(object.__setattr__, live, str(key), value))
        return live


class GrainIterators(Adapter):
    in_place = True

    def matches(self, value: Any) -> bool:
        is_grains = "grain" in sys.modules and any(it.__module__.startswith("grain.") for it in type(value).__mro__)
        return is_grains and hasattr(value, "get_state") and hasattr(value, "set_state")

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        return object_node(encoder.node(value.get_state(), path))

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        if not isinstance(state := plan.decoder.value(contents(node)), type(live.get_state())):
            return plan.mismatch(path, f"a {type(live).__name__} here, but not in the checkpoint")
        plan.defer(path, lambda: live.set_state(state))
        return live


def _children(value: Any) -> tuple[dict[Any, Any], Any]:
    """Return the children by their keys, attributes or places, and the structure that makes a tree of new ones."""
    pairs, structure = loaded_jax().tree_util.tree_flatten_with_path(value, is_leaf=lambda it: it is not value)
    names = (next(getattr(key, it) for it in ("name", "key", "idx") if hasattr(key, it)) for (key,), _ in pairs)
    return dict(zip(names, (child for _, child in pairs), strict=True)), structure


def _named_nodes(plan: Plan, node: Node) -> Any:
    """Return a container's nodes by the text of their keys or places, and None for any other node."""
    nodes = plan.decoder.children(node)
    if isinstance(nodes, list):
        nodes = dict(zip(node[1][3], nodes, strict=True) if tag_of(node) == "namedtuple" else enumerate(nodes))
    return None if nodes is None else {str(key): child for key, child in nodes.items()}


def _leaves(value: Any) -> list[Any]:
    try:
        return list(loaded_jax().tree_util.tree_leaves(value))
    except (RecursionError, TypeError, ValueError):
        # It holds itself, or has keys that cannot be sorted, and so is no pytree.
        return []


def _is_static(child: Any) -> bool:
    """Return whether it holds only functions, or is a node without leaves, as optax's empty states are."""
    if is_jax(child) or child is None:
        return False
    if leaves := _leaves(child):
        return all(callable(leaf) and type(adapter_of(leaf)) is PlainValues for leaf in leaves)
    return not isinstance(child, dict | list)


def _is_nnx(value: Any, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("flax.nnx"), kind, ()))
