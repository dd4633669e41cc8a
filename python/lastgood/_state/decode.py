"""Turns nodes back into values."""

import argparse
import copy
import types
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from .. import _native
from .._arguments import rank_id
from .._errors import Error, NotFoundError, UnsupportedValueError
from . import adapters, dtypes, memory
from .nodes import FACTORIES, GLOBAL_GENERATORS, PATHS, Node, contents, tag_of
from .objects import generators

_NAMESPACES = {(kind.__module__, kind.__name__): kind for kind in (argparse.Namespace, types.SimpleNamespace)}


class Decoder:
    """Builds values from nodes. Their tensors are empty until `reads` has run.

    `device` is where the tensors that came from a GPU go. `made` holds the arrays built so far, which keeps tied
    ones tied. `simplified` holds a warning for each value that lost its class.
    """

    def __init__(self, checkpoint: _native.Checkpoint, device: str = "cpu") -> None:
        self.sources, self.device = dict(checkpoint.tensors()), device
        self.reads = memory.Reads()
        self.made: dict[object, Any] = {}
        self.simplified: set[str] = set()

    def stored(self, node: Node) -> adapters.Stored | None:
        return adapters.stored_of(node, self.sources)

    def array(self, stored: adapters.Stored) -> Any:
        return stored.adapter.build(stored, self)

    def now(self, node: Node) -> Any:
        """Return a value whose tensors have been read already, into memory of their own."""
        own = copy.copy(self)
        own.reads, own.made = memory.Reads(), {}
        value = own.value(node)
        own.reads.run()
        return value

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
            return self.array(stored)
        if tag_of(node) in ("object", "optimizer"):
            return self.value(contents(node))
        children = self.children(node)
        if isinstance(children, dict):
            return self.container(node, {key: self.value(child) for key, child in children.items()})
        if children is not None:
            return self.container(node, [self.value(child) for child in children])
        if node[0] in _TAGS:
            return _TAGS[node[0]](self.value(node[1]))
        if adapter := next((adapter for adapter in adapters.OBJECTS if node[0] in adapter.tags), None):
            return adapter.decode(node, self)
        raise ValueError(f"a value has the unknown tag {node[0]!r}; a newer lastgood may know it")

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
                return defaultdict(node[1][1] and FACTORIES[node[1][1]], items)
            case "OrderedDict":
                return OrderedDict(items)
            case "mapping" if kind := _NAMESPACES.get((node[1][1], node[1][2])):
                return kind(**items)
            case "mapping":
                self.simplified.add(f"a {node[1][2]} was restored as a dict, since the state had none in its place")
            case "state_dict":
                items = OrderedDict(items)
                items._metadata = self.value(node[1][1])
        return items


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
    unnamed, pending = dict.fromkeys(decoder.sources), list[Node](map(list, values))
    while pending and unnamed:
        node = pending.pop()
        if type(node) is list:
            pending += node
        elif (tag := tag_of(node)) == "tensor":
            unnamed.pop(node[1], None)
        elif tag is not None:
            pending += map(list, node[1]) if tag == "map" else [node[1]]
    nodes = {decoder.value(key): node for key, node in values if key != GLOBAL_GENERATORS}
    for name in unnamed:
        nodes.setdefault(name, ("tensor", name))
    return nodes, next((node for key, node in values if key == GLOBAL_GENERATORS), None)


def checkpoint_of(run: _native.Run, step: int | str | None, attempt: int | None, rank: int) -> _native.Checkpoint:
    """Return the checkpoint of a rank that the user asked for by number, and fail if that rank had no part in it."""
    checkpoint = run.load(step, attempt, rank_id(rank))
    if not checkpoint.is_own:
        raise NotFoundError(f"step {checkpoint.step} has ranks 0 to {checkpoint.world_size - 1}, not {rank}")
    return checkpoint


def load(checkpoint: _native.Checkpoint, key: str | None = None, names: dict[str, str] | None = None) -> Any:
    """Return a checkpoint, or only the part that `key` names, as plain containers and CPU tensors.

    With `names`, only its values are read from that part, and are returned under its keys.
    """
    decoder = Decoder(checkpoint)
    with decoding(checkpoint):
        nodes = top_level(checkpoint, decoder)[0]
        if names:
            inner: Any = decoder.children(nodes[key])
            nodes, key = {name: inner[own] for name, own in names.items()}, None
        state = (
            {name: decoder.value(node) for name, node in nodes.items()} if key is None else _part(decoder, nodes, key)
        )
    decoder.reads.run()
    return state


def _part(decoder: Decoder, nodes: dict[Any, Node] | list[Node] | None, key: str) -> Any:
    pairs = nodes.items() if isinstance(nodes, dict) else enumerate(nodes or [])
    named = {str(name): node for name, node in pairs}
    (first, _, rest), dotted = key.partition("/"), key.replace("/", ".")
    if key in named or dotted in named:
        return decoder.value(named[key if key in named else dotted])
    if first in named:
        return _part(decoder, decoder.children(named[first]), rest)
    # A module's state dict is flat, with dots between the names of its submodules.
    if inner := {name[len(dotted) + 1 :]: node for name, node in named.items() if name.startswith(f"{dotted}.")}:
        return {name: decoder.value(node) for name, node in inner.items()}
    raise NotFoundError(f"there is no key {key!r}; choose from: {list(named)[:24]}")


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


_TAGS: dict[str, Callable[[Any], Any]] = {
    "int": lambda digits: int(digits, 16),
    "str": lambda data: bytes(data).decode(errors="surrogatepass"),
    "set": set,
    "frozenset": frozenset,
    "bytearray": bytearray,
    "complex": lambda parts: complex(*parts),
    "range": lambda parts: range(*parts),
    "path": lambda parts: PATHS[parts[0]](parts[1]),
    "generator": _generator,
    "numpy.scalar": _scalar,
    "numpy.dtype": dtypes.decode_numpy,
    "torch.dtype": dtypes.decode_torch,
    "torch.Size": lambda sizes: import_module("torch").Size(sizes),
    "torch.device": lambda name: import_module("torch").device(name),
}
