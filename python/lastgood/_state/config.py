"""Stores a job's settings as JSON-like nodes. Any object will do, and equal settings always give equal nodes."""

import argparse
import dataclasses
import enum
import math
import os
import re
from collections import UserString
from collections.abc import Mapping, Sequence, Set
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._errors import UnsupportedValueError
from .adapters import array_adapter
from .nodes import Node

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_MOST_ELEMENTS = 1024
# The store refuses nodes that are nested deeper than this.
_MAX_DEPTH = 256


def encode_config(config: Any) -> Node:
    try:
        return _node(config, ())
    except RecursionError:
        raise UnsupportedValueError(
            f"cannot store the config: it is nested too deep. The limit is {_MAX_DEPTH} levels; flatten it"
        ) from None


def _node(config: Any, parents: tuple[int, ...]) -> Node:
    if id(config) in parents:
        # It holds itself, and what it refers back to is stored already.
        return "..."
    if len(parents) >= _MAX_DEPTH:
        raise RecursionError
    outer, parents = parents, (*parents, id(config))
    if isinstance(config, enum.Enum):
        return f"{type(config).__name__}.{config.name}"
    if config is None or isinstance(config, bool | bytes):
        return config
    if isinstance(config, int):
        return int(config) if -(2**63) <= config < 2**63 else ("int", hex(config))
    if isinstance(config, float | np.floating):
        return float(config)
    if isinstance(config, str):
        return config.encode(errors="backslashreplace").decode()
    # The general rules below would turn each of these two into another of its kind, without end.
    if isinstance(config, UserString):
        return _node(config.data, outer)
    if isinstance(config, np.clongdouble):
        return _node(complex(config), outer)
    if isinstance(config, os.PathLike):
        return _node(os.fspath(config), outer)
    if (adapter := array_adapter(config)) or isinstance(config, np.generic):
        if adapter and (adapter.dense_obstacle(config) or math.prod(config.shape) > _MOST_ELEMENTS):
            return f"<{type(config).__name__} of {config.dtype}>"
        return _node(config.tolist(), parents)
    if isinstance(config, argparse.Namespace | SimpleNamespace):
        config = vars(config)
    elif dataclasses.is_dataclass(config) and not isinstance(config, type):
        config = {field.name: getattr(config, field.name, None) for field in dataclasses.fields(config)}
    if isinstance(config, Mapping):
        return "map", [(_key(key, parents), _node(value, parents)) for key, value in config.items()]
    if isinstance(config, Set):
        return sorted([_node(item, parents) for item in config], key=repr)
    if isinstance(config, Sequence) and not isinstance(config, range):
        return [_node(item, parents) for item in config]
    return _node(_ADDRESS.sub("", repr(config)), outer)


def decode_config(node: Node) -> Any:
    if isinstance(node, list):
        return [decode_config(item) for item in node]
    if not isinstance(node, tuple):
        return node
    tag, inner = node
    if tag == "map":
        return {_key(decode_config(key)): decode_config(value) for key, value in inner}
    return int(inner, 16) if tag == "int" else decode_config(inner)


def _key(key: Any, parents: tuple[int, ...] = ()) -> Node:
    node = _node(key, parents)
    return repr(decode_config(node)) if isinstance(node, list | tuple) else node
