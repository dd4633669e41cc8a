"""Nodes, which are the stored form of values, and paths, which are the keys that lead to a value in a state."""

import collections
import pathlib
from typing import Any

# A plain value, a list of nodes, or a pair of a tag and a node. `_native.pyi` gives the details.
Node = Any
Path = tuple[Any, ...]

FACTORIES = {kind.__name__: kind for kind in (bool, int, float, complex, str, bytes, list, tuple, dict, set)}
PATHS = {kind.__name__: kind for kind in (pathlib.PosixPath, pathlib.PurePosixPath, pathlib.PureWindowsPath)}
# The mappings that can be rebuilt from a node alone. Any other subclass of dict needs a live instance.
MAPPINGS = (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
SEQUENCES = (list, tuple, collections.deque)
GLOBAL_GENERATORS = ("lastgood.generators", None)


def is_mapping(value: object) -> bool:
    return isinstance(value, (dict, collections.UserDict))


def tag_of(node: Node) -> str | None:
    return node[0] if type(node) is tuple else None


def contents(node: Node) -> Node:
    """Return the node of an object's state dict. Any other node is returned as it is."""
    while (tag := tag_of(node)) in ("object", "optimizer"):
        node = node[1] if tag == "object" else node[1][0]
    return node


def tensor_name(path: Path) -> str:
    return "/".join(map(_part, path)).encode(errors="backslashreplace").decode()


def where(path: Path) -> str:
    """Write a path as the Python expression that reaches the value."""
    return "state" + "".join(f"[{key!r}]" if isinstance(key, str) else f"[{_part(key)}]" for key in path)


def _part(key: object) -> str:
    try:
        return str(key)
    except ValueError:  # Python refuses to print integers of thousands of digits.
        return "..."
