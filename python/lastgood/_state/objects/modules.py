"""The adapter for torch's modules, which are stored without their wrappers."""

import copy
from collections import OrderedDict
from itertools import chain
from typing import Any

from ..._frameworks import is_torch, loaded_torch
from .. import wrappers
from ..encode import Encoder, object_node
from ..nodes import Node, Path
from ..plan import Plan
from . import pretrained
from .stateful import StatefulObjects, match_weights


class Modules(StatefulObjects):
    restores_first = True

    def matches(self, value: Any) -> bool:
        return is_torch(value, "nn.Module")

    def has_tensors(self, value: Any, seen: set[int]) -> bool:
        return next(chain(value.parameters(), value.buffers()), None) is not None

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        encoder.trained.append(value)
        return object_node(encoder.node(wrappers.state_dict(wrappers.unwrap(value)), path))

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        module, nodes = wrappers.unwrap(live), plan.decoder.children(node)
        if not isinstance(nodes, dict):
            return plan.mismatch(path, "a module here, but not in the checkpoint")
        current, rename = module.state_dict(), wrappers.renamer(module)
        keys = {rename(key) if rename else key: key for key in current}
        by_plain_name = {plain: current[key] for plain, key in keys.items()}
        renamed = wrappers.under_live_names(by_plain_name, nodes)
        if not renamed and (adapted := _adapted(module, by_plain_name, nodes, node, plan)) is not None:
            plan.fitted, plan.has_weights = plan.fitted + len(adapted), True
            plan.defer(path, lambda: module.load_state_dict(adapted))
            return live
        weights = match_weights(plan, by_plain_name, renamed or nodes, path)
        value = OrderedDict((keys[key], weight) for key, weight in weights.items())
        stored = None if rename or renamed else getattr(plan.decoder.container(node, {}), "_metadata", None)
        vars(value)["_metadata"] = stored or getattr(current, "_metadata", None)
        # This runs the module's hooks. Copying a tensor onto itself costs nothing.
        plan.defer(path, lambda: module.load_state_dict(value))
        return live


def _adapted(module: Any, live: dict[str, Any], nodes: dict[Any, Node], node: Node, plan: Plan) -> Any:
    """Return weights that do not fit by name or shape, if the module renames or resizes as it loads and takes them."""

    def fits(name: str) -> bool:
        stored = plan.decoder.stored(nodes[name])
        is_lazy = loaded_torch().nn.parameter.is_lazy(live[name])
        return not stored or not is_torch(live[name]) or is_lazy or tuple(live[name].shape) == stored.shape

    if not any(map(_adapts, module.modules())) and not pretrained.renames_weights(module):
        return None
    if wrappers.without_implied(live, nodes).keys() == nodes.keys() and all(map(fits, nodes)):
        return None
    is_saved_form = pretrained.is_saved_form(module, set(nodes))
    if not is_saved_form and not any(map(_adapts, module.modules())):
        return None
    weights = plan.decoder.now(node)
    try:
        if is_saved_form:
            return pretrained.converted(
                module, None, {name: loaded_torch().as_tensor(it) for name, it in weights.items()}
            )
        # A failed load leaves a module half restored, so a copy goes first. Torch copies only leaf tensors.
        derived = (it for inner in module.modules() for it in vars(inner).values() if is_torch(it))
        copy.deepcopy(module, {id(it): it.detach().clone() for it in derived}).load_state_dict(weights)
    except Exception:  # The usual matching then says what differs.
        return None
    return weights


def _adapts(module: Any) -> bool:
    own = type(module)._load_from_state_dict
    is_plain = own is loaded_torch().nn.Module._load_from_state_dict or own.__module__.startswith("torch.nn.modules.")
    return bool(module._load_state_dict_pre_hooks) or not is_plain
