"""The interface of an adapter, and how to find the adapter for a value or a node.

An `encoder`, a `decoder` and a `plan` are instances of the classes in `encode.py`, `decode.py` and `plan.py`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .. import _native
from .nodes import SEQUENCES, Node, Path, is_mapping, tag_of


class Adapter:
    """Stores and restores one kind of value. The defaults suit a plain value, which a restore simply replaces."""

    tags: tuple[str, ...] = ()  # The tags of the nodes that this adapter decodes.
    in_place = False  # Whether a restore needs the live value, so that the container around it must be kept too.
    restores_first = False  # Whether the value gets its tensors before its siblings, which may be aliases of them.
    takes_arrays = False  # Whether it is asked about the arrays that their own adapter has an obstacle with.
    gains_tensors = False  # Whether a restore gives tensors to a value that has none yet.

    def matches(self, value: Any) -> bool:
        """Return whether the value is of this kind, without importing its library."""
        raise NotImplementedError

    def encode(self, value: Any, encoder: Any, path: Path) -> Node:
        return encoder.plain(value, path)

    def decode(self, node: Node, decoder: Any) -> Any:
        """Build a new value from a node that has one of `tags`."""
        raise NotImplementedError

    def restore(self, live: Any, node: Node, plan: Any, path: Path) -> Any:
        """Return the value that takes the place of `live`, or `plan.mismatch(...)`. Changes wait in `plan.defer`."""
        return plan.decoder.value(node)

    def members(self, value: Any) -> Iterable[Any]:
        """Return the values directly inside this one."""
        return value.values() if is_mapping(value) else value if isinstance(value, SEQUENCES) else ()

    def has_tensors(self, value: Any, seen: set[int]) -> bool:
        """Return whether the value is or holds a tensor, without calling a `state_dict`, which may raise."""
        if id(value) in seen:
            return False
        seen.add(id(value))
        return any(adapter_of(member).has_tensors(member, seen) for member in self.members(value))


class Stored(NamedTuple):
    """A stored tensor as its node describes it. `details` is whatever else the adapter needs to rebuild it."""

    adapter: ArrayAdapter
    name: str
    source: _native.Tensor
    dtype: str
    shape: tuple[int, ...]
    details: Any = None


class ArrayAdapter(Adapter):
    """Adapts one library's arrays. The defaults suit immutable arrays; `memory.StridedArrays` is for the others."""

    in_place = True

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype)

    def obstacle(self, array: Any) -> str | None:
        """If the array cannot be part of a state, return what it is, such as "a meta tensor"."""
        return None

    def dense_obstacle(self, array: Any) -> str | None:
        """Do as `obstacle`, for a caller that needs all of the elements in this process."""
        return self.obstacle(array)

    def stored(self, node: Node, sources: Mapping[str, _native.Tensor]) -> Stored | None:
        """Describe the tensor of a node that has one of `tags`, or return None to leave it to another library."""
        raise NotImplementedError

    def build(self, stored: Stored, decoder: Any) -> Any:
        """Return a new array. Either read it now, or add it to `decoder.reads` to be filled later."""
        raise NotImplementedError

    def read_into(self, live: Any, stored: Stored, plan: Any) -> bool:
        """Plan to overwrite `live`. Return False if it is read-only, or tied to an array that gets another tensor."""
        return False

    def is_lazy(self, array: Any) -> bool:
        """Return whether the array has no shape yet, so that any stored tensor fits it."""
        return False

    def restore(self, live: Any, node: Node, plan: Any, path: Path) -> Any:
        return plan.array(live, node, path, replaceable=True)

    def has_tensors(self, value: Any, seen: set[int]) -> bool:
        return True


# The package's `__init__` fills these two lists.
ARRAYS: list[ArrayAdapter] = []
OBJECTS: list[Adapter] = []

# Only array classes and these built-in ones are cached. Another object may have a `state_dict` that its class
# lacks, and a cache would keep alive the classes that a notebook has since redefined.
_BUILT_IN = (type(None), bool, int, float, str, bytes, list, tuple, dict)
_array_cache: dict[type, ArrayAdapter | None] = dict.fromkeys(_BUILT_IN)
_object_cache: dict[type, Adapter] = {}


def array_adapter(value: Any) -> ArrayAdapter | None:
    """Return the adapter of the value's array library, or None if the value is not an array."""
    if (kind := value.__class__) in _array_cache:
        return _array_cache[kind]
    if adapter := next((adapter for adapter in ARRAYS if adapter.matches(value)), None):
        _array_cache[kind] = adapter
    return adapter


def adapter_of(value: Any) -> Adapter:
    # With JAX at hand, a container's adapter depends on what it holds.
    is_cached = type(value) not in (list, tuple, dict) or "jax" not in sys.modules
    adapter = array_adapter(value) or (_object_cache.get(type(value)) if is_cached else None)
    if adapter is None:
        adapter = next(adapter for adapter in OBJECTS if adapter.matches(value))
        if is_cached and type(value) in _BUILT_IN:
            _object_cache[type(value)] = adapter
    return adapter


def composite_adapter(array: Any) -> Adapter | None:
    """Return the adapter that takes an array apart, if its library's adapter cannot store it as one."""
    return next((adapter for adapter in OBJECTS if adapter.takes_arrays and adapter.matches(array)), None)


def stored_of(node: Node, sources: Mapping[str, _native.Tensor]) -> Stored | None:
    """Describe the tensor that a node refers to, or return None if it is not an array's node."""
    tag = tag_of(node)
    for adapter in ARRAYS:
        if tag in adapter.tags and (stored := adapter.stored(node, sources)):
            return stored
    return None
