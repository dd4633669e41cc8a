"""Nodes back into values."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from .._arguments import rank_id
from .._errors import Error, NotFoundError, UnsupportedValueError
from . import dtypes, enums, generators, kinds, memory
from .kinds import Node


class Stored(NamedTuple):
    """A tensor that a node refers to. `dtype` is a NumPy dtype for an array, and a name for a torch tensor."""

    name: str
    source: _native.Tensor
    dtype: Any
    shape: tuple[int, ...]
    parameter: bool = False
    requires_grad: bool = False
    cuda: bool = False

    @property
    def dtype_name(self) -> str:
        return self.dtype if isinstance(self.dtype, str) else kinds.NUMPY_NAMES.get(self.dtype) or str(self.dtype)

    def fits(self, tensor: Any) -> bool:
        return tuple(tensor.shape) == self.shape and kinds.dtype_name(tensor) == self.dtype_name

    def empty(self, device: str = "cpu") -> Any:
        if not isinstance(self.dtype, str):
            return np.ndarray(self.shape, self.dtype)
        import torch

        device = device if self.cuda and torch.cuda.is_available() else "cpu"
        return torch.empty(self.shape, dtype=dtypes.decode_torch(self.dtype), device=device)


def tag_of(node: Node) -> str | None:
    return node[0] if type(node) is tuple else None


def contents(node: Node) -> Node:
    """Return what an object's `state_dict` gave, or the node itself if it is no object's."""
    while (tag := tag_of(node)) in ("object", "optimizer"):
        node = node[1] if tag == "object" else node[1][0]
    return node


class Decoder:
    """Makes values. Their tensors are empty until `reads` has run.

    `device` is where the tensors that came from a GPU go. `simplified` says which values lost their class.
    """

    def __init__(self, checkpoint: _native.Checkpoint, device: str = "cpu") -> None:
        self.sources = dict(checkpoint.tensors())
        self.reads = memory.Reads()
        self.made: dict[str, Any] = {}
        self.simplified: set[str] = set()
        self._wrapped: dict[tuple[str, bool, bool], Any] = {}
        self._device = device

    def stored(self, node: Node) -> Stored | None:
        tag = tag_of(node)
        if tag == "tensor" or tag == "torch":
            name = node[1] if tag == "tensor" else node[1][1]
            return _plain(name, self.sources[name], as_torch=tag == "torch")
        if tag == "numpy.array" or tag == "torch.Tensor":
            (_, name), dtype, shape, *flags = node[1]
            dtype = dtypes.decode_numpy(dtype) if tag == "numpy.array" else dtype
            return Stored(name, self.sources[name], dtype, tuple(shape), *flags)
        return None

    def children(self, node: Node) -> dict[Any, Node] | list[Node] | None:
        """Return the nodes in a mapping or a sequence, and None for anything else."""
        node = contents(node)
        tag = tag_of(node)
        if tag in ("OrderedDict", "Counter", "defaultdict", "state_dict", "deque", "namedtuple", "mapping"):
            return self.children(node[1][0])
        if tag == "map":
            return {self.value(key): value for key, value in node[1]}
        items = node[1] if tag == "tuple" else node
        return items if isinstance(items, list) else None

    def value(self, node: Node) -> Any:
        if type(node) is not tuple and type(node) is not list:
            return node
        if stored := self.stored(node):
            return self._tensor(stored)
        if tag_of(node) in ("object", "optimizer"):
            return self.value(contents(node))
        if tag_of(node) == "enum":
            return self._member(*self.value(node[1]))
        children = self.children(node)
        if isinstance(children, dict):
            return self.container(node, {key: self.value(child) for key, child in children.items()})
        if children is not None:
            return self.container(node, [self.value(child) for child in children])
        if node[0] not in _TAGS:
            raise ValueError(f"a value has the unknown tag {node[0]!r}; a newer lastgood may know it")
        return _TAGS[node[0]](self.value(node[1]))

    def container(self, node: Node, items: Any) -> Any:
        """Put a dict or list of values into the kind of container that `node` was."""
        node = contents(node)
        match tag_of(node):
            case "tuple":
                return tuple(items)
            case "deque":
                return deque(items, node[1][1])
            case "namedtuple":
                _, module, name, fields = node[1]
                return tuple.__new__(_namedtuple(module, name, tuple(fields)), items)
            case "Counter":
                return Counter(items)
            case "defaultdict":
                return defaultdict(node[1][1] and kinds.FACTORIES[node[1][1]], items)
            case "OrderedDict":
                return OrderedDict(items)
            case "mapping":
                self.simplified.add(f"a {node[1][2]} was restored as a dict, since the state had none in its place")
            case "state_dict":
                items = OrderedDict(items)
                items._metadata = self.value(node[1][1])
        return items

    def _member(self, module: str, class_name: str, name: str | None, plain: Any) -> Any:
        kind = enums.find_class(module, class_name)
        member = None if kind is None else enums.find_member(kind, name, plain)
        if member is None:
            self.simplified.add(f"{module}.{class_name}.{name} is not defined here, and was restored as {plain!r}")
        return plain if member is None else member

    def _tensor(self, stored: Stored) -> Any:
        if stored.name not in self.made:
            self.made[stored.name] = stored.empty(self._device)
            self.reads.add(stored.source, self.made[stored.name])
        tensor = self.made[stored.name]
        if isinstance(tensor, np.ndarray):
            return tensor
        parameter = kinds.loaded_torch().nn.Parameter
        if (isinstance(tensor, parameter), tensor.requires_grad) == (stored.parameter, stored.requires_grad):
            return tensor
        key = stored.name, stored.parameter, stored.requires_grad
        if key not in self._wrapped:
            view = parameter(tensor.detach(), requires_grad=False) if stored.parameter else tensor.detach()
            self._wrapped[key] = view.requires_grad_(stored.requires_grad)
        return self._wrapped[key]


@contextmanager
def decoding(checkpoint: _native.Checkpoint) -> Iterator[None]:
    """Turn a failure to make sense of stored values into one of lastgood's errors."""
    try:
        yield
    except Error:
        raise
    except (ImportError, LookupError, RuntimeError, TypeError, ValueError) as error:
        reason = f"{type(error).__name__}: {error}"
        raise UnsupportedValueError(f"cannot rebuild the state of step {checkpoint.step}: {reason}") from error


def top_level(checkpoint: _native.Checkpoint, decoder: Decoder) -> tuple[dict[Any, Node], Node]:
    """Return the nodes of a state by key, with the tensors that no value refers to, and the global generators."""
    values = checkpoint.values()
    loose, pending = dict.fromkeys(decoder.sources), list[Node](map(list, values))
    while pending and loose:
        node = pending.pop()
        if type(node) is list:
            pending += node
        elif (tag := tag_of(node)) == "tensor":
            loose.pop(node[1], None)
        elif tag is not None:
            pending += map(list, node[1]) if tag == "map" else [node[1]]
    nodes = {decoder.value(key): node for key, node in values if key != kinds.GLOBAL_GENERATORS}
    for name in loose:
        nodes.setdefault(name, ("tensor", name))
    return nodes, next((node for key, node in values if key == kinds.GLOBAL_GENERATORS), None)


def checkpoint_of(run: _native.Run, step: int | str | None, attempt: int | None, rank: int) -> _native.Checkpoint:
    """Return the state of a rank that was asked for by number, and so must have had a part in the checkpoint."""
    checkpoint = run.load(step, attempt, rank_id(rank))
    if not checkpoint.is_own:
        raise NotFoundError(f"step {checkpoint.step} has ranks 0 to {checkpoint.world_size - 1}, not {rank}")
    return checkpoint


def load(checkpoint: _native.Checkpoint) -> dict[Any, Any]:
    """Return a checkpoint as plain containers and CPU tensors."""
    decoder = Decoder(checkpoint)
    with decoding(checkpoint):
        state = {key: decoder.value(node) for key, node in top_level(checkpoint, decoder)[0].items()}
    decoder.reads.run()
    return state


def read_tensor(tensor: _native.Tensor, *, as_torch: bool) -> Any:
    """Read into a new array, or into a torch tensor if that is asked for or NumPy lacks the dtype."""
    try:
        out = _plain("", tensor, as_torch).empty()
    except (ImportError, ValueError) as error:
        raise UnsupportedValueError(f"reading this {tensor.dtype} tensor needs torch: {error}") from error
    reads = memory.Reads()
    reads.add(tensor, out)
    reads.run()
    return out


def _plain(name: str, source: _native.Tensor, as_torch: bool) -> Stored:
    dtype = source.dtype
    return Stored(name, source, dtype if as_torch else kinds.NUMPY_DTYPES.get(dtype, dtype), tuple(source.shape))


def _namedtuple(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """Find the class among those that exist already, without running any of its code, or make one like it."""
    classes: list[Any] = tuple.__subclasses__()
    for kind in classes:
        if "_fields" in vars(kind):
            classes += type.__subclasses__(kind)
    for kind in reversed(classes):
        if (kind.__module__, kind.__qualname__, getattr(kind, "_fields", None)) == (module, name, fields):
            return kind
    return _lookalike(name.rpartition(".")[2], fields)


@cache
def _lookalike(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name, fields, rename=True)


def _generator(inner: list[Any]) -> Any:
    generator = generators.create(inner[0])
    generators.set_state(generator, inner[1])
    return generator


def _scalar(inner: list[Any]) -> Any:
    dtype = dtypes.decode_numpy(inner[0])
    return np.frombuffer(bytearray(inner[1]), dtype)[0] if dtype.itemsize else np.zeros((), dtype)[()]


def _torch() -> Any:
    import torch

    return torch


_TAGS: dict[str, Callable[[Any], Any]] = {
    "int": lambda digits: int(digits, 16),
    "str": lambda data: bytes(data).decode(errors="surrogatepass"),
    "set": set,
    "frozenset": frozenset,
    "bytearray": bytearray,
    "complex": lambda parts: complex(*parts),
    "range": lambda parts: range(*parts),
    "path": lambda parts: kinds.PATHS[parts[0]](parts[1]),
    "generator": _generator,
    "numpy.scalar": _scalar,
    "numpy.dtype": dtypes.decode_numpy,
    "torch.dtype": dtypes.decode_torch,
    "torch.Size": lambda sizes: _torch().Size(sizes),
    "torch.device": lambda name: _torch().device(name),
}
