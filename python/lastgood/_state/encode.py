"""Turns a state into nodes and the tensors that they refer to. Every tag is written in this file."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._errors import UnsupportedValueError
from .._frameworks import is_torch
from . import collector, dtypes, memory, transfers
from .adapters import ArrayAdapter, adapter_of, composite_adapter
from .nodes import FACTORIES, GLOBAL_GENERATORS, MAPPINGS, PATHS, Node, Path, is_mapping, tensor_name, where
from .objects import generators

# A container takes up to three of the 256 levels that a node may have.
MAX_DEPTH = 64
_MAX_AXES = 64


class Encoder:
    """Collects `tensors` and `values`, the arguments of a commit, and keeps the memory that they point to alive."""

    def __init__(self) -> None:
        self.tensors: list[tuple[str, str, Any, Any, Any]] = []
        self.values: list[tuple[Node, Node]] = []
        self.arrays: dict[memory.StridedArrays, list[Any]] = defaultdict(list)
        # The names of the tensors that every rank is known to have.
        self.replicated: list[str] = []
        self._outgoing = transfers.Outgoing()
        self._on_their_way: list[tuple[int, Any]] = []
        # The modules and the optimizers that it has met.
        self.trained: list[Any] = []
        self._name_by_identity: dict[object, str] = {}
        self._name_counts: dict[str, int] = {}
        self._ancestors: set[int] = set()

    def pairs(self, mapping: Mapping[Any, Any], path: Path) -> list[tuple[Node, Node]]:
        return [(self.node(key, (*path, key)), self.node(value, (*path, key))) for key, value in mapping.items()]

    def node(self, value: Any, path: Path) -> Node:
        kind = type(value)
        if value is None or kind in (bool, float, bytes):
            return value
        if kind is int:
            return value if -(2**63) <= value < 2**63 else ("int", hex(value))
        if kind is str:
            try:
                value.encode()
            except UnicodeEncodeError:
                return "str", value.encode(errors="surrogatepass")
            return value
        adapter = adapter_of(value)
        if isinstance(adapter, ArrayAdapter):
            if obstacle := adapter.obstacle(value):
                if composite := composite_adapter(value):
                    return composite.encode(value, self, path)
                raise _refusal(path, obstacle)
            return adapter.encode(value, self, path)
        if id(value) in self._ancestors:
            raise _refusal(path, "a container that holds itself")
        if len(self._ancestors) >= MAX_DEPTH:
            raise _refusal(path, f"nested more than {MAX_DEPTH} levels deep")
        self._ancestors.add(id(value))
        node = adapter.encode(value, self, path)
        self._ancestors.remove(id(value))
        return node

    def items(self, items: Iterable[Any], path: Path) -> list[Node]:
        return [self.node(item, (*path, index)) for index, item in enumerate(items)]

    def tensor(self, array: Any, dtype: str | None, path: Path) -> Node:
        """Add a strided array, or find the one it is tied to, and refer to it. Without a `dtype` it is raw bytes."""
        if array.ndim > _MAX_AXES:
            raise _refusal(path, f"a tensor of more than {_MAX_AXES} axes")
        key = memory.strided_adapter(array).identity(array)
        if (name := self._name_by_identity.get(key)) is None:
            name = self._name_by_identity[key] = self.new_name(path)
            self.add(name, array, dtype or "uint8", list(array.shape) if dtype else [array.nbytes])
        return "tensor", name

    def name_of(self, array: Any) -> str | None:
        """Return the name under which a strided array has been added whole, if it has."""
        adapter = memory.strided_adapter(array)
        return None if adapter.obstacle(array) else self._name_by_identity.get(adapter.identity(array))

    def add(self, name: str, array: Any, dtype: str, shape: list[int], within: Any = None) -> None:
        """Add a strided array's bytes. For a shard, `within` is the whole tensor's shape and the shard's offsets."""
        adapter = memory.strided_adapter(array)
        self.arrays[adapter].append(array)
        region = adapter.region(array) if array.nbytes else (0, 0)
        data = region or (self._outgoing.add(adapter, array), array.nbytes)
        self.tensors.append((name, dtype, shape, data, within))

    def add_later(self, name: str, dtype: str, shape: list[int], array: Any, within: Any) -> None:
        """As `add`, for one of JAX's arrays. All of them travel to the host at once."""
        array.copy_to_host_async()
        self._on_their_way.append((len(self.tensors), array))
        self.tensors.append((name, dtype, shape, None, within))

    def synchronize(self) -> None:
        """Wait until other threads can read every tensor."""
        for adapter, arrays in self.arrays.items():
            adapter.synchronize(arrays)
        for index, array in self._on_their_way:
            (name, dtype, shape, _, within), host = self.tensors[index], np.asarray(array, order="C")
            self.tensors[index] = name, dtype, shape, ((host.ctypes.data, host.nbytes), host), within

    def new_name(self, path: Path) -> str:
        name = wanted = tensor_name(path)
        while not name or name in self._name_counts:
            self._name_counts[wanted] = self._name_counts.get(wanted, 1) + 1
            name = f"{wanted}~{self._name_counts[wanted]}"
        self._name_counts[name] = 1
        return name

    def plain(self, value: Any, path: Path) -> Node:
        """Encode a standard container or a simple value, and refuse anything else."""
        kind = type(value)
        if kind is list:
            return self.items(value, path)
        if kind in MAPPINGS:
            pairs = "map", self.pairs(value, path)
            if kind is defaultdict:
                factory = value.default_factory
                if factory is not None and factory not in FACTORIES.values():
                    raise _refusal(path, "a defaultdict whose factory is not a built-in type")
                return "defaultdict", [pairs, factory and factory.__name__]
            if kind is OrderedDict and hasattr(value, "_metadata"):
                return "state_dict", [pairs, self.node(value._metadata, (*path, "_metadata"))]
            return pairs if kind is dict else (kind.__name__, [pairs])
        if kind in (tuple, set, frozenset):
            return kind.__name__, self.items(value, path)
        if kind is deque:
            return "deque", [self.items(value, path), value.maxlen]
        if is_mapping(value):
            return mapping_node(self.pairs(value, path), kind)
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return "namedtuple", [self.items(value, path), kind.__module__, kind.__qualname__, list(kind._fields)]
        if kind is complex:
            return "complex", [value.real, value.imag]
        if kind is bytearray:
            return "bytearray", bytes(value)
        if kind is range:
            return "range", self.items((value.start, value.stop, value.step), path)
        if kind in PATHS.values():
            return "path", [kind.__name__, self.node(str(value), path)]
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return "numpy.scalar", [_numpy_dtype(value.dtype, path), value.tobytes()[: value.dtype.itemsize]]
        if isinstance(value, np.dtype) and not value.hasobject:
            return "numpy.dtype", _numpy_dtype(value, path)
        if is_torch(value, "Size"):
            return "torch.Size", list(value)
        if is_torch(value, "dtype"):
            return "torch.dtype", dtypes.torch_name(value)
        if is_torch(value, "device"):
            return "torch.device", str(value)
        if (generator := generators.kind_of(value)) and generators.is_known(generator):
            return "generator", [generator, self.node(generators.get_state(value), path)]
        advice = "Store plain values and tensors, or give it state_dict and load_state_dict"
        raise _refusal(path, f"a {kind.__name__}. {advice}")


@collector.paused()
def capture(state: Mapping[Any, Any]) -> Encoder:
    """Describe a state and the global random generators for a commit. No tensor is copied."""
    encoder = Encoder()
    encoder.values = [*encoder.pairs(state, ()), (GLOBAL_GENERATORS, encoder.node(generators.get_global(), ()))]
    encoder.synchronize()
    return encoder


def numpy_node(reference: Node, array: Any, path: Path) -> Node:
    return "numpy.array", [reference, _numpy_dtype(array.dtype, path), list(array.shape)]


def torch_node(reference: Node, *details: Node) -> Node:
    return ("torch.Tensor", [reference, *details]) if details else ("torch", reference)


def jax_node(reference: Node, *details: Node) -> Node:
    return "jax.Array", [reference, *details]


def object_node(state_dict: Node, optimizer_summary: Node = None) -> Node:
    return ("object", state_dict) if optimizer_summary is None else ("optimizer", [state_dict, optimizer_summary])


def mapping_node(pairs: list[tuple[Node, Node]], kind: type) -> Node:
    return "mapping", [("map", pairs), kind.__module__, kind.__qualname__]


def composite_node(parts: list[tuple[Node, Node]], *description: Node) -> Node:
    return "torch.composite", [("map", parts), *description]


def enum_node(description: Node) -> Node:
    return "enum", description


def _numpy_dtype(dtype: np.dtype[Any], path: Path) -> Node:
    try:
        return dtypes.encode_numpy(dtype)
    except TypeError as error:
        raise _refusal(path, str(error)) from None


def _refusal(path: Path, what: str) -> UnsupportedValueError:
    return UnsupportedValueError(f"cannot store {where(path)}: it is {what}")
