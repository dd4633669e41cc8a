"""A state as nodes, and the tensors that they refer to."""

from __future__ import annotations

import enum
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._errors import UnavailableError, UnsupportedValueError
from . import dtypes, enums, generators, kinds, memory, modules, optimizers, shards
from .kinds import Node, Path

# A container takes up to three of the 256 levels that a node may have.
MAX_DEPTH = 64
_MAX_AXES = 64


class Captured:
    """The arguments of a commit. It keeps the memory that they point to alive."""

    def __init__(self) -> None:
        self.tensors: list[tuple[str, str, Any, Any, Any]] = []
        self.values: list[tuple[Node, Node]] = []
        self.devices: set[Any] = set()
        self._owners: dict[object, tuple[str, Any]] = {}
        self._names: dict[str, int] = {}
        self._open: set[int] = set()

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
        if kinds.is_tensor(value):
            return self._tensor(value, path)
        if id(value) in self._open:
            raise _refusal(path, "a container that holds itself")
        if len(self._open) >= MAX_DEPTH:
            raise _refusal(path, f"nested more than {MAX_DEPTH} levels deep")
        self._open.add(id(value))
        node = self._container(value, path) or self._other(value, path) if kind is not list else self._list(value, path)
        self._open.remove(id(value))
        return node

    def _list(self, items: Iterable[Any], path: Path) -> list[Node]:
        return [self.node(item, (*path, index)) for index, item in enumerate(items)]

    def _container(self, value: Any, path: Path) -> Node:
        kind = type(value)
        if kind in kinds.MAPPINGS:
            pairs = "map", self.pairs(value, path)
            if kind is defaultdict:
                factory = value.default_factory
                if factory is not None and factory not in kinds.FACTORIES.values():
                    raise _refusal(path, "a defaultdict whose factory is not a built-in type")
                return "defaultdict", [pairs, factory and factory.__name__]
            if kind is OrderedDict and hasattr(value, "_metadata"):
                return "state_dict", [pairs, self.node(value._metadata, (*path, "_metadata"))]
            return pairs if kind is dict else (kind.__name__, [pairs])
        if isinstance(value, enum.Enum):
            return "enum", self._list(enums.describe(value), path)
        if kind in (tuple, set, frozenset):
            return kind.__name__, self._list(value, path)
        if kind is deque:
            return "deque", [self._list(value, path), value.maxlen]
        if kinds.is_stateful(value):
            value = modules.unwrap(value)
            if kinds.is_torch(value, "nn.Module"):
                return "object", self.node(modules.state_dict(value), path)
            node = self.node(value.state_dict(), path)
            if kinds.is_torch(value, "optim.Optimizer"):
                return "optimizer", [node, optimizers.outline(value)]
            return "object", node
        if kinds.is_mapping(value):
            return "mapping", [("map", self.pairs(value, path)), kind.__module__, kind.__qualname__]
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return "namedtuple", [self._list(value, path), kind.__module__, kind.__qualname__, list(kind._fields)]
        return None

    def _other(self, value: Any, path: Path) -> Node:
        kind = type(value)
        if kind is complex:
            return "complex", [value.real, value.imag]
        if kind is bytearray:
            return "bytearray", bytes(value)
        if kind is range:
            return "range", self._list((value.start, value.stop, value.step), path)
        if kind in kinds.PATHS.values():
            return "path", [kind.__name__, self.node(str(value), path)]
        if isinstance(value, np.generic) and not value.dtype.hasobject:
            return "numpy.scalar", [_numpy_dtype(value.dtype, path), value.tobytes()[: value.dtype.itemsize]]
        if isinstance(value, np.dtype) and not value.hasobject:
            return "numpy.dtype", _numpy_dtype(value, path)
        if kinds.is_torch(value, "Size"):
            return "torch.Size", list(value)
        if kinds.is_torch(value, "dtype"):
            return "torch.dtype", str(value).removeprefix("torch.")
        if kinds.is_torch(value, "device"):
            return "torch.device", str(value)
        if (generator := generators.kind_of(value)) and generators.is_known(generator):
            return "generator", [generator, self.node(generators.get_state(value), path)]
        advice = "Store plain values and tensors, or give it state_dict and load_state_dict"
        raise _refusal(path, f"a {kind.__name__}. {advice}")

    def _sharded(self, tensor: Any, path: Path) -> Node:
        """Every rank names it alike, whether or not it holds a shard, so it is never taken for a tied tensor."""
        dtype, whole = kinds.dtype_name(tensor), list(tensor.shape)
        if obstacle := shards.obstacle(tensor):
            raise _refusal(path, obstacle)
        name = self._unique(kinds.tensor_name(path))
        if shard := shards.shard_of(tensor):
            self._owners[name] = name, shard.local
            self.devices.add(shard.local.device)
            self.tensors.append((name, dtype, list(shard.local.shape), _data(shard.local), (whole, shard.offsets)))
        elif not tensor.numel():
            self.tensors.append((name, dtype, whole, (0, 0), None))
        return "torch", ("tensor", name)

    def _tensor(self, tensor: Any, path: Path) -> Node:
        if shards.is_sharded(tensor):
            return self._sharded(tensor, path)
        if obstacle := kinds.obstacle(tensor):
            raise _refusal(path, obstacle)
        dtype, shape = kinds.dtype_name(tensor), list(tensor.shape)
        if len(shape) > _MAX_AXES:
            raise _refusal(path, f"a tensor of more than {_MAX_AXES} axes")
        numpy = isinstance(tensor, np.ndarray)
        known = tensor.dtype in kinds.NUMPY_NAMES if numpy else dtype in kinds.STORED_DTYPES
        key = kinds.identity(tensor)
        if key not in self._owners:
            name = self._unique(kinds.tensor_name(path))
            self._owners[key] = name, tensor
            data = _data(tensor)
            self.tensors.append(
                (name, dtype, shape, data, None) if known else (name, "uint8", [tensor.nbytes], data, None)
            )
        reference = "tensor", self._owners[key][0]
        if numpy:
            return reference if known else ("numpy.array", [reference, _numpy_dtype(tensor.dtype, path), shape])
        if not tensor.is_cpu:
            self.devices.add(tensor.device)
        parameter = type(tensor) is not kinds.loaded_torch().Tensor
        if known and tensor.is_cpu and not parameter and not tensor.requires_grad:
            return "torch", reference
        return "torch.Tensor", [reference, dtype, shape, parameter, tensor.requires_grad, tensor.is_cuda]

    def _unique(self, wanted: str) -> str:
        name = wanted
        while not name or name in self._names:
            self._names[wanted] = self._names.get(wanted, 1) + 1
            name = f"{wanted}~{self._names[wanted]}"
        self._names[name] = 1
        return name


def capture(state: Mapping[Any, Any]) -> Captured:
    """Describe a state and the global generators for a commit. No tensor is copied."""
    captured = Captured()
    captured.values = captured.pairs(state, ())
    captured.values.append((kinds.GLOBAL_GENERATORS, captured.node(generators.get_global(), ())))
    memory.synchronize(captured.devices)
    return captured


def dense(tensor: Any, label: str) -> tuple[tuple[str, list[int], tuple[int, int]], Any]:
    """Return a tensor's dtype, shape and contiguous little-endian bytes, and the owner of those bytes."""
    if isinstance(tensor, np.generic):
        tensor = np.asarray(tensor)
    obstacle = kinds.obstacle(tensor) if kinds.is_tensor(tensor) else f"a {type(tensor).__name__}, not an array"
    if obstacle:
        raise UnsupportedValueError(f"cannot store {label!r}: it is {obstacle}")
    try:
        return _dense(tensor, label)
    except MemoryError as error:
        raise UnavailableError(f"cannot store {label!r}: no memory for a copy of its {tensor.nbytes} bytes") from error


def _dense(tensor: Any, label: str) -> tuple[tuple[str, list[int], tuple[int, int]], Any]:
    if isinstance(tensor, np.ndarray):
        tensor = tensor.astype(tensor.dtype.newbyteorder("<"), copy=False)
    dtype = kinds.dtype_name(tensor)
    if dtype not in kinds.STORED_DTYPES:
        raise UnsupportedValueError(f"cannot store {label!r}: a variable cannot have the dtype {dtype}")
    owner, region = tensor, memory.region(tensor)
    if region is None:
        memory.synchronize({tensor.device} if kinds.is_torch(tensor) else set())
        owner = np.empty(tensor.nbytes, np.uint8)
        region = owner.ctypes.data, owner.nbytes
        memory.Pieces(tensor).fetch(0, region)
    return (dtype, list(tensor.shape), region), owner


def _data(tensor: Any) -> Any:
    return memory.region(tensor) or (memory.Pieces(tensor).fetch, tensor.nbytes)


def _numpy_dtype(dtype: np.dtype[Any], path: Path) -> Node:
    try:
        return dtypes.encode_numpy(dtype)
    except TypeError as error:
        raise _refusal(path, str(error)) from None


def _refusal(path: Path, what: str) -> UnsupportedValueError:
    return UnsupportedValueError(f"cannot store {kinds.where(path)}: it is {what}")
