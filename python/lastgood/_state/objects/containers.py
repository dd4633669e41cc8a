"""The adapters for mappings, sequences and plain values."""

from collections import deque
from typing import Any

from .. import wrappers
from ..adapters import Adapter, adapter_of
from ..nodes import MAPPINGS, SEQUENCES, Node, Path, is_mapping
from ..plan import Plan


class PlainValues(Adapter):
    """Replaces a value with the stored one. A mutable container is refilled, since the loop may also hold it."""

    def matches(self, value: Any) -> bool:
        return True

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        value = plan.decoder.value(node)
        same = type(live) is type(value) and all(
            getattr(live, name, None) == getattr(value, name, None)
            for name in ("maxlen", "default_factory", "_metadata")
        )
        if not same or type(live) not in (list, deque, set, *MAPPINGS) or id(live) in plan.refilled:
            return value
        plan.refilled.add(id(live))
        plan.defer(path, lambda: replace_items(live, value))
        return live


class Mappings(PlainValues):
    """Restores a mapping key by key, if it holds anything that is restored in place."""

    def matches(self, value: Any) -> bool:
        return is_mapping(value)

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        if not (by_key := _holds_in_place(live, set())) and type(live) in MAPPINGS:
            return super().restore(live, node, plan, path)
        if not isinstance(nodes := plan.decoder.children(node), dict):
            return plan.mismatch(path, f"a {type(live).__name__} here, but not in the checkpoint")
        if by_key:
            values = {**live, **plan.entries(live, wrappers.under_live_names(live, nodes) or nodes, path)}
        else:
            values = {key: plan.decoder.value(child) for key, child in nodes.items()}
        plan.defer(path, lambda: replace_items(live, values))
        return live


class Sequences(PlainValues):
    """Restores a list, tuple or deque item by item, if it holds anything that is restored in place."""

    def matches(self, value: Any) -> bool:
        return isinstance(value, SEQUENCES)

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        if not _holds_in_place(live, set()):
            return super().restore(live, node, plan, path)
        if not isinstance(nodes := plan.decoder.children(node), list):
            return plan.mismatch(path, f"a {type(live).__name__} here, but not in the checkpoint")
        if len(live) != len(nodes):
            plan.mismatch(path, f"{len(live)} items here, {len(nodes)} in the checkpoint")
        found = plan.entries(dict(enumerate(list(live)[: len(nodes)])), dict(enumerate(nodes[: len(live)])), path)
        items = [found.get(index, item) for index, item in enumerate(live)]
        if isinstance(live, tuple):
            return tuple.__new__(type(live), items)
        plan.defer(path, lambda: replace_items(live, items))
        return live


def _holds_in_place(value: Any, seen: set[int]) -> bool:
    """Return whether anything inside the value, at any depth, is restored in place."""
    seen.add(id(value))
    for member in adapter_of(value).members(value):
        if member is None or type(member) in (bool, int, float, str) or id(member) in seen:
            continue
        # Only its owner can make a dict of a class of its own, so that is always kept.
        custom = is_mapping(member) and type(member) not in MAPPINGS
        if custom or adapter_of(member).in_place or _holds_in_place(member, seen):
            return True
    return False


def replace_items(container: Any, items: Any) -> None:
    container.clear()
    if is_mapping(container):
        # Some subclasses refuse `update`, and others must see each assignment.
        for key, item in items.items():
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)
