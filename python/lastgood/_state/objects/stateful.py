"""The adapter for objects with `state_dict` and `load_state_dict`, and the matching of their state dicts."""

import contextlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from ..._errors import MismatchError
from ..._frameworks import is_torch
from .. import wrappers
from ..adapters import Adapter, array_adapter
from ..encode import Encoder, object_node
from ..nodes import MAPPINGS, SEQUENCES, Node, Path, contents, is_mapping, tag_of
from ..plan import SKIPPED, Plan
from .containers import replace_items


class StatefulObjects(Adapter):
    in_place = True

    def matches(self, value: Any) -> bool:
        # A dict whose items are its attributes may answer to any name, or raise `KeyError`, so ask its class.
        owner = type(value) if is_mapping(value) else value
        return not isinstance(value, type) and hasattr(owner, "state_dict") and hasattr(owner, "load_state_dict")

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        return object_node(encoder.node(value.state_dict(), path))

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        # An object of this package can refuse a state before anything has changed.
        ours = (kind for kind in type(live).__mro__ if kind.__module__.partition(".")[0] == "lastgood")
        if any("_check_state" in vars(kind) for kind in ours):
            try:
                live._check_state(plan.decoder.value(node))
            except MismatchError as error:
                return plan.mismatch(path, str(error))
        value = prepare(plan, live.state_dict(), contents(node), path)
        plan.defer(path, lambda: live.load_state_dict(value))
        return live


def prepare(plan: Plan, live: Any, node: Node, path: Path) -> Any:
    """Build a value for `load_state_dict` to accept or refuse, in the memory of those live tensors that fit."""
    if stored := plan.decoder.stored(node):
        plan.fitted += 1
        adapter = array_adapter(live)
        if adapter and isinstance(adapter, type(stored.adapter)) and not adapter.obstacle(live):
            fits = (adapter.dtype_name(live), tuple(live.shape)) == (stored.dtype, stored.shape)
            if fits and adapter.read_into(live, stored, plan):
                return live
        return plan.decoder.array(stored)
    nodes = plan.decoder.children(node) if is_mapping(live) or isinstance(live, SEQUENCES) else None
    if is_mapping(live) and isinstance(nodes, dict):
        if tag_of(node) == "state_dict" and type(live) is OrderedDict and hasattr(live, "_metadata"):
            renamed = wrappers.under_live_names(live, nodes)
            weights = plan.decoder.container(node, match_weights(plan, live, renamed or nodes, path))
            if renamed:
                weights._metadata = live._metadata
            return weights
        values = {key: prepare(plan, live.get(key), child, (*path, key)) for key, child in nodes.items()}
        if type(live) not in MAPPINGS and tag_of(node) == "mapping":
            # If the class needs arguments, the object gets a plain dict and the user gets a warning.
            with contextlib.suppress(TypeError):
                replace_items(like := type(live)(), values)
                return like
        return plan.decoder.container(node, values)
    if isinstance(live, SEQUENCES) and isinstance(nodes, list) and len(live) == len(nodes):
        items = [prepare(plan, item, nodes[index], (*path, index)) for index, item in enumerate(live)]
        return plan.decoder.container(node, items)
    return plan.decoder.value(node)


def match_weights(plan: Plan, live: Mapping[Any, Any], nodes: dict[Any, Node], path: Path) -> dict[Any, Any]:
    """Match a module's state dict. What does not fit keeps its live value."""
    plan.compare_keys(wrappers.without_implied(live, nodes), nodes, path)
    values, fitted = dict(live), plan.fitted
    for key, value in live.items():
        if key not in nodes:
            continue
        if is_torch(value) and not str(key).endswith("_extra_state"):
            value = plan.array(value, nodes[key], (*path, key), replaceable=False)
        else:
            value = prepare(plan, value, nodes[key], (*path, key))
        if value is not SKIPPED:
            values[key] = value
    if plan.fitted > fitted:
        plan.has_weights = True
    elif any(is_torch(value) and not str(key).endswith("_extra_state") for key, value in live.items()):
        plan.unfit.append(path)
    return values
