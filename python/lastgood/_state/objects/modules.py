"""The adapter for torch's modules, which are stored without their wrappers."""

from collections import OrderedDict
from itertools import chain
from typing import Any

from ..._frameworks import is_torch
from .. import wrappers
from ..encode import Encoder, object_node
from ..nodes import Node, Path
from ..plan import Plan
from .stateful import StatefulObjects, match_weights


class Modules(StatefulObjects):
    restores_first = True

    def matches(self, value: Any) -> bool:
        return is_torch(value, "nn.Module")

    def has_tensors(self, value: Any, seen: set[int]) -> bool:
        return next(chain(value.parameters(), value.buffers()), None) is not None

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        return object_node(encoder.node(wrappers.state_dict(wrappers.unwrap(value)), path))

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        module, nodes = wrappers.unwrap(live), plan.decoder.children(node)
        if not isinstance(nodes, dict):
            return plan.mismatch(path, "a module here, but not in the checkpoint")
        current, rename = module.state_dict(), wrappers.renamer(module)
        keys = {rename(key) if rename else key: key for key in current}
        by_plain_name = {plain: current[key] for plain, key in keys.items()}
        renamed = wrappers.under_live_names(by_plain_name, nodes)
        weights = match_weights(plan, by_plain_name, renamed or nodes, path)
        value = OrderedDict((keys[key], weight) for key, weight in weights.items())
        stored = None if rename or renamed else getattr(plan.decoder.container(node, {}), "_metadata", None)
        vars(value)["_metadata"] = stored or getattr(current, "_metadata", None)
        # This runs the module's hooks. Copying a tensor onto itself costs nothing.
        plan.defer(path, lambda: module.load_state_dict(value))
        return live
