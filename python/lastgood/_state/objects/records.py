"""The adapters for dataclasses, namespaces and OmegaConf's configs. Each is stored as a mapping of its fields."""

import argparse
import copy
import dataclasses
import functools
import sys
import types
from collections.abc import Iterable
from typing import Any

from ..adapters import Adapter
from ..encode import Encoder, mapping_node
from ..nodes import Node, Path
from ..plan import Plan

NAMESPACES = (argparse.Namespace, types.SimpleNamespace)


class Records(Adapter):
    """Restores the fields of the live object, so its class is never looked for."""

    in_place = True

    def matches(self, value: Any) -> bool:
        return isinstance(value, NAMESPACES) or (dataclasses.is_dataclass(type(value)) and not isinstance(value, dict))

    def members(self, value: Any) -> Iterable[Any]:
        return _fields(value).values()

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        return mapping_node(encoder.pairs(_fields(value), path), type(value))

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        if not isinstance(nodes := plan.decoder.children(node), dict):
            return plan.mismatch(path, f"a {type(live).__name__} here, but not in the checkpoint")
        fields = _fields(live)
        if isinstance(live, NAMESPACES):
            # A script gains and loses options, and the new ones keep their values.
            fields = {name: fields.get(name) for name in nodes}
        values = plan.entries(fields, nodes, path)
        # Others may count on a frozen one to stay as it is.
        frozen = getattr(getattr(live, "__dataclass_params__", None), "frozen", False)
        target = copy.copy(live) if frozen else live
        for name, value in values.items():
            plan.defer(path, functools.partial(object.__setattr__, target, name, value))
        return target


class Configs(Adapter):
    """Interpolations are stored as they are written."""

    in_place = True

    def matches(self, value: Any) -> bool:
        return (omegaconf := sys.modules.get("omegaconf")) is not None and omegaconf.OmegaConf.is_config(value)

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        return encoder.node(sys.modules["omegaconf"].OmegaConf.to_container(value), path)

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        omegaconf, value = sys.modules["omegaconf"], plan.decoder.value(node)
        if not isinstance(value, dict if omegaconf.OmegaConf.is_dict(live) else list):
            return plan.mismatch(path, f"a {type(live).__name__} here, but not in the checkpoint")

        def refill() -> None:
            with omegaconf.read_write(live), omegaconf.open_dict(live):
                live.merge_with(value)

        plan.defer(path, refill)
        return live


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, NAMESPACES):
        return dict(vars(value))
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if hasattr(value, field.name)}
