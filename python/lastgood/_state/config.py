"""A job's settings as JSON-like nodes. Nothing is refused, and equal settings give equal nodes in any process."""

import argparse
import dataclasses
import enum
import os
import re
from collections.abc import Mapping, Sequence, Set
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import kinds
from .encode import MAX_DEPTH
from .kinds import Node

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_MOST_ELEMENTS = 1024


def encode_config(config: Any, parents: tuple[int, ...] = ()) -> Node:
    if id(config) in parents or len(parents) >= MAX_DEPTH:
        return "..."
    parents = (*parents, id(config))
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
    if isinstance(config, os.PathLike):
        return encode_config(os.fspath(config))
    if isinstance(config, np.generic) or kinds.is_tensor(config):
        if not isinstance(config, np.generic) and (kinds.obstacle(config) or np.prod(config.shape) > _MOST_ELEMENTS):
            return f"<{type(config).__name__} of {config.dtype}>"
        return encode_config(config.tolist(), parents)
    if isinstance(config, argparse.Namespace | SimpleNamespace):
        config = vars(config)
    elif dataclasses.is_dataclass(config) and not isinstance(config, type):
        config = {field.name: getattr(config, field.name, None) for field in dataclasses.fields(config)}
    if isinstance(config, Mapping):
        return "map", [(_key(key), encode_config(value, parents)) for key, value in config.items()]
    if isinstance(config, Set):
        return sorted((encode_config(item, parents) for item in config), key=repr)
    if isinstance(config, Sequence) and not isinstance(config, range):
        return [encode_config(item, parents) for item in config]
    return encode_config(_ADDRESS.sub("", repr(config)))


def decode_config(node: Node) -> Any:
    if isinstance(node, list):
        return [decode_config(item) for item in node]
    if not isinstance(node, tuple):
        return node
    tag, inner = node
    if tag == "map":
        return {_key(decode_config(key)): decode_config(value) for key, value in inner}
    return int(inner, 16) if tag == "int" else decode_config(inner)


def _key(key: Any) -> Node:
    node = encode_config(key)
    return repr(decode_config(node)) if isinstance(node, list | tuple) else node
