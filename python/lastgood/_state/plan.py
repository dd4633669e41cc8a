"""Matching a live state with a stored one. Nothing live changes until the reads and actions are run."""

from __future__ import annotations

import contextlib
import enum
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import numpy as np

from .._errors import MismatchError
from . import dtypes, enums, generators, kinds, memory, modules, optimizers, shards
from .decode import Decoder, Stored, contents, tag_of
from .kinds import Node, Path

_SKIPPED = object()
_SEQUENCES = (list, tuple, deque)


class Plan:
    """Its methods return the value that belongs in a place, or `_SKIPPED` once they have noted a problem.

    `unfit` has the objects of which no tensor is restored. `fitted` counts the tensors that are, and `has_weights`
    says whether any of them is a module's.
    """

    def __init__(self, decoder: Decoder) -> None:
        self.problems: list[str] = []
        self.unfit: list[Path] = []
        self.fitted = 0
        self.has_weights = False
        self.notes: list[str] = []
        self.actions: list[tuple[Path, Callable[[], object]]] = []
        self._decoder = decoder
        self._claims: dict[object, Stored] = {}
        self._refilled: set[int] = set()

    def entries(self, live: Mapping[Any, Any], nodes: dict[Any, Node], path: Path) -> dict[Any, Any]:
        """Match two mappings, and return the values that fit, in the stored order."""
        self._compare_keys(live, nodes, path)
        # Modules claim their weights first, in case another entry starts out as an alias of them.
        keys = sorted((key for key in nodes if key in live), key=lambda key: not kinds.is_torch(live[key], "nn.Module"))
        found = {key: self._entry(live[key], nodes[key], (*path, key)) for key in keys}
        self.unfit += [(*path, key) for key in live if key not in nodes and _owns_tensors(live[key])]
        return {key: found[key] for key in nodes if found.get(key, _SKIPPED) is not _SKIPPED}

    def _entry(self, live: Any, node: Node, path: Path) -> Any:
        problems, unfit, fitted = len(self.problems), len(self.unfit), self.fitted
        value = self._value(live, node, path)
        missed = len(self.problems) > problems and self.fitted == fitted
        # A new optimizer has no tensors until it is given the stored ones.
        if missed and (_owns_tensors(live) or kinds.is_torch(live, "optim.Optimizer")):
            self.unfit[unfit:] = [path]
        return value

    def _problem(self, path: Path, text: str) -> object:
        self.problems.append(f"{kinds.where(path)}: {text}")
        return _SKIPPED

    def _compare_keys(self, live: Mapping[Any, Any], nodes: dict[Any, Node], path: Path) -> None:
        for ours, theirs, text in (
            (live, nodes, "missing from the checkpoint"),
            (nodes, live, "only in the checkpoint"),
        ):
            for key in ours:
                if key not in theirs:
                    self._problem((*path, key), text)

    def _value(self, live: Any, node: Node, path: Path) -> Any:
        if kinds.is_tensor(live):
            owned = kinds.is_torch(live, "nn.Parameter") or shards.is_sharded(live)
            value = self._tensor(live, node, path, replaceable=not owned)
            self.fitted += value is not _SKIPPED
            return value
        if kinds.is_stateful(live):
            return _SKIPPED if self._object(modules.unwrap(live), node, path) is _SKIPPED else live
        if kind := generators.kind_of(live):
            if tag_of(node) != "generator" or node[1][0] != kind:
                return self._problem(path, f"a {kind} here, but not in the checkpoint")
            state = self._decoder.value(node[1][1])
            self.actions.append((path, lambda: generators.set_state(live, state)))
            return live
        if isinstance(live, enum.Enum) and tag_of(node) == "enum":
            return self._member(type(live), node, path)
        if not _is_live(live, set()):
            return self._refill(live, self._decoder.value(node), path)
        nodes = self._decoder.children(node)
        if kinds.is_mapping(live) and isinstance(nodes, dict):
            if _holds_live(live, set()):
                values = {**live, **self.entries(live, _unwrapped(live, nodes) or nodes, path)}
            else:
                values = {key: self._decoder.value(child) for key, child in nodes.items()}
            self.actions.append((path, lambda: _replace_items(live, values)))
            return live
        if kinds.is_mapping(live) or not isinstance(nodes, list):
            return self._problem(path, f"a {type(live).__name__} here, but not in the checkpoint")
        if len(live) != len(nodes):
            self._problem(path, f"{len(live)} items here, {len(nodes)} in the checkpoint")
        found = self.entries(
            dict(zip(range(len(nodes)), live, strict=False)), dict(enumerate(nodes[: len(live)])), path
        )
        items = [found.get(index, item) for index, item in enumerate(live)]
        if isinstance(live, tuple):
            return tuple.__new__(type(live), items)
        self.actions.append((path, lambda: _replace_items(live, items)))
        return live

    def _member(self, kind: type[enum.Enum], node: Node, path: Path) -> Any:
        """Prefer the live member's class, whose module may have another name by now."""
        _, class_name, name, plain = self._decoder.value(node[1])
        if class_name != kind.__qualname__:
            return self._decoder.value(node)
        member = enums.find_member(kind, name, plain)
        return self._problem(path, f"{class_name} has no member {name} here") if member is None else member

    def _refill(self, live: Any, value: Any, path: Path) -> Any:
        """Keep a mutable container, since the loop may hold it under another name."""
        same = type(live) is type(value) and all(
            getattr(live, name, None) == getattr(value, name, None)
            for name in ("maxlen", "default_factory", "_metadata")
        )
        if not same or type(live) not in (list, deque, set, *kinds.MAPPINGS) or id(live) in self._refilled:
            return value
        self._refilled.add(id(live))
        self.actions.append((path, lambda: _replace_items(live, value)))
        return live

    def _tensor(self, live: Any, node: Node, path: Path, replaceable: bool) -> Any:
        stored = self._decoder.stored(node)
        if stored is None:
            return self._problem(path, "a tensor here, but not in the checkpoint")
        if _is_lazy(live):
            return self._decoder.value(node)
        if obstacle := _obstacle(live):
            return self._problem(path, f"cannot restore into {obstacle}")
        if not stored.fits(live):
            here = optimizers.describe(kinds.dtype_name(live), live.shape)
            there = optimizers.describe(stored.dtype_name, stored.shape)
            return self._problem(path, f"{here} here, {there} in the checkpoint")
        if self._claim(live, stored):
            return live
        if replaceable:
            return self._decoder.value(node)
        other = self._claims[_identity(live)]
        if not shards.is_sharded(live) and memory.same_bytes(other.source, stored.source):
            return live
        return self._problem(path, f"tied to {other.name!r} here, but they differ in the checkpoint")

    def _claim(self, live: Any, stored: Stored) -> bool:
        """Plan to read into `live`, unless it is read-only or tied to what another stored tensor fills."""
        if isinstance(live, np.ndarray) and not live.flags.writeable:
            return False
        claim = self._claims.setdefault(_identity(live), stored)
        if shards.is_sharded(live):
            if (shard := shards.shard_of(live)) is None:
                return True
            if claim is not stored:
                # Tied shards are stored under each of their names.
                return memory.same_bytes(shard.within(claim.source), shard.within(stored.source))
            self._decoder.reads.add(shard.within(stored.source), shard.local)
            return True
        if claim is stored:
            self._decoder.reads.add(stored.source, live)
            if isinstance(live, np.ndarray) != isinstance(stored.dtype, str):
                self._decoder.made.setdefault(stored.name, live)
        return claim.name == stored.name

    def _loose(self, live: Any, node: Node, path: Path) -> Any:
        """Make a value for `load_state_dict` to judge, in the memory of the live tensors that fit."""
        if stored := self._decoder.stored(node):
            self.fitted += 1
            usable = kinds.is_tensor(live) and isinstance(live, np.ndarray) != isinstance(stored.dtype, str)
            if usable and not _obstacle(live) and stored.fits(live) and self._claim(live, stored):
                return live
            return self._decoder.value(node)
        nodes = self._decoder.children(node) if kinds.is_mapping(live) or isinstance(live, _SEQUENCES) else None
        if kinds.is_mapping(live) and isinstance(nodes, dict):
            if tag_of(node) == "state_dict" and type(live) is OrderedDict and hasattr(live, "_metadata"):
                renamed = _unwrapped(live, nodes)
                weights = self._decoder.container(node, self._weights(live, renamed or nodes, path))
                if renamed:
                    weights._metadata = live._metadata
                return weights
            values = {key: self._loose(live.get(key), child, (*path, key)) for key, child in nodes.items()}
            if kinds.is_custom_mapping(live) and tag_of(node) == "mapping":
                # A class that needs arguments leaves a plain dict, with a warning.
                with contextlib.suppress(TypeError):
                    _replace_items(like := type(live)(), values)
                    return like
            return self._decoder.container(node, values)
        if isinstance(live, _SEQUENCES) and isinstance(nodes, list) and len(live) == len(nodes):
            items = [self._loose(item, nodes[index], (*path, index)) for index, item in enumerate(live)]
            return self._decoder.container(node, items)
        return self._decoder.value(node)

    def _weights(self, live: Mapping[Any, Any], nodes: dict[Any, Node], path: Path) -> dict[Any, Any]:
        """Match a module's state dict. What does not fit keeps its live value."""
        self._compare_keys(_without_implied(live, nodes), nodes, path)
        values, fitted = dict(live), self.fitted
        for key, value in live.items():
            if key not in nodes:
                continue
            if kinds.is_torch(value) and not str(key).endswith("_extra_state"):
                value = self._tensor(value, nodes[key], (*path, key), replaceable=False)
                self.fitted += value is not _SKIPPED
            else:
                value = self._loose(value, nodes[key], (*path, key))
            if value is not _SKIPPED:
                values[key] = value
        if self.fitted > fitted:
            self.has_weights = True
        elif any(kinds.is_torch(value) and not str(key).endswith("_extra_state") for key, value in live.items()):
            self.unfit.append(path)
        return values

    def _object(self, live: Any, node: Node, path: Path) -> Any:
        if kinds.is_torch(live, "nn.Module"):
            return self._module(live, node, path)
        if kinds.is_torch(live, "optim.Optimizer"):
            return self._optimizer(live, node, path)
        # An object of this package can refuse a state before anything has changed.
        ours = (kind for kind in type(live).__mro__ if kind.__module__.partition(".")[0] == "lastgood")
        if any("_check_state" in vars(kind) for kind in ours):
            try:
                live._check_state(self._decoder.value(node))
            except MismatchError as error:
                return self._problem(path, str(error))
        value = self._loose(live.state_dict(), contents(node), path)
        self.actions.append((path, lambda: live.load_state_dict(value)))
        return live

    def _module(self, live: Any, node: Node, path: Path) -> Any:
        nodes = self._decoder.children(node)
        if not isinstance(nodes, dict):
            return self._problem(path, "a module here, but not in the checkpoint")
        current, rename = live.state_dict(), modules.renamer(live)
        keys = {rename(key) if rename else key: key for key in current}
        by_plain_name = {plain: current[key] for plain, key in keys.items()}
        renamed = _unwrapped(by_plain_name, nodes)
        weights = self._weights(by_plain_name, renamed or nodes, path)
        value = OrderedDict((keys[key], weight) for key, weight in weights.items())
        stored = None if rename or renamed else getattr(self._decoder.container(node, {}), "_metadata", None)
        vars(value)["_metadata"] = stored or getattr(current, "_metadata", None)
        # This runs the module's hooks. Copying a tensor onto itself costs nothing.
        self.actions.append((path, lambda: live.load_state_dict(value)))
        return live

    def _optimizer(self, live: Any, node: Node, path: Path) -> Any:
        decoder = self._decoder
        parts = decoder.children(node)
        parts = parts if isinstance(parts, dict) else {}
        states, groups = decoder.children(parts.get("state")), decoder.children(parts.get("param_groups"))
        current = live.state_dict()
        if not isinstance(states, dict) or not isinstance(groups, list):
            if "param_groups" in current and "state" in current:
                return self._problem(path, "an optimizer here, but not in the checkpoint")
            value = self._loose(current, contents(node), path)
            self.actions.append((path, lambda: live.load_state_dict(value)))
            return live
        ids = [decoder.value(dict(decoder.children(group) or {})["params"]) for group in groups]
        sizes, stored_sizes = [len(group["params"]) for group in live.param_groups], [len(group) for group in ids]
        if sizes != stored_sizes:
            return self._problem(path, f"groups of {sizes} parameters here, {stored_sizes} in the checkpoint")
        default, outlines = node[1][1] if tag_of(node) == "optimizer" else (None, [None] * sum(sizes))
        loaded, by_id = [], {}
        for id_, parameter, outline in zip(chain(*ids), optimizers.parameters(live), outlines, strict=True):
            place, nodes = (*path, "state", id_), decoder.children(states.get(id_))
            if not self._parameter_fits(parameter, outline, nodes, place):
                by_id[id_] = live.state.get(parameter, _SKIPPED)
            elif isinstance(nodes, dict):
                by_id[id_] = self._loose(self._room(live, parameter, nodes), states[id_], place)
                loaded.append((parameter, by_id[id_]))
        state = {key: by_id[key] if key in by_id else decoder.value(child) for key, child in states.items()}
        whole = {
            key: self._loose(current.get(key), part, (*path, key)) for key, part in parts.items() if key != "state"
        }
        whole["state"] = {key: entry for key, entry in state.items() if entry is not _SKIPPED}
        before = optimizers.rates(live)

        def hand_over() -> None:
            live.load_state_dict(whole)
            optimizers.undo_casts(live, loaded)
            changes = dict.fromkeys(optimizers.overridden_rates(live, before, default))
            self.notes += [f"{kinds.where(path)} {change}" for change in changes]

        self.actions.append((path, hand_over))
        return live

    def _parameter_fits(self, parameter: Any, outline: str | None, nodes: Any, path: Path) -> bool:
        if _is_lazy(parameter):
            return True
        here = optimizers.describe(kinds.dtype_name(parameter), parameter.shape)
        if outline is None and isinstance(nodes, dict):
            for key in optimizers.ELEMENTWISE.intersection(nodes):
                if (stored := self._decoder.stored(nodes[key])) and stored.shape != tuple(parameter.shape):
                    outline = optimizers.describe(stored.dtype_name, stored.shape)
        if outline in (None, here):
            return True
        self._problem(path, f"its parameter is {here} here, {outline} in the checkpoint")
        return False

    def _room(self, optimizer: Any, parameter: Any, nodes: dict[Any, Node]) -> dict[Any, Any]:
        """Return a parameter's live state. What is missing is made with its device and strides, as a step would."""
        room = dict(optimizer.state.get(parameter, {}))
        if not _is_lazy(parameter):
            for key, node in nodes.items():
                stored = self._decoder.stored(node)
                if key in room or not parameter.ndim or not stored or stored.shape != tuple(parameter.shape):
                    continue
                if isinstance(stored.dtype, str):
                    room[key] = kinds.loaded_torch().empty_like(parameter, dtype=dtypes.decode_torch(stored.dtype))
        return room


def _unwrapped(live: Mapping[Any, Any], nodes: dict[Any, Node]) -> dict[Any, Node] | None:
    """Return the nodes under the live names, if wrappers' prefixes are all that the names differ by."""
    if all(key in live for key in nodes) or not any(map(kinds.is_tensor, live.values())):
        return None
    for names in modules.pairings(live, nodes):
        renamed = {names[key]: node for key, node in nodes.items()}
        if len(_without_implied(live, renamed)) == len(renamed):
            return renamed
    return None


def has_tensors(value: Any, seen: set[int]) -> bool:
    """Return whether it is or holds a tensor, without calling a `state_dict`, which may raise."""
    if kinds.is_tensor(value):
        return True
    if kinds.is_torch(value, "nn.Module"):
        return next(chain(value.parameters(), value.buffers()), None) is not None
    if kinds.is_torch(value, "optim.Optimizer"):
        return bool(getattr(value, "state", None))
    items = value.values() if kinds.is_mapping(value) else value if isinstance(value, _SEQUENCES) else None
    if items is None or id(value) in seen:
        return False
    seen.add(id(value))
    return any(has_tensors(item, seen) for item in items)


def _owns_tensors(value: Any) -> bool:
    return not kinds.is_tensor(value) and has_tensors(value, set())


def _without_implied(live: Mapping[Any, Any], nodes: dict[Any, Node]) -> Mapping[Any, Any]:
    """Leave out the weights that are stored only under a name they are tied to, as in Hugging Face's files."""
    if all(key in nodes for key in live):
        return live
    plain = {key: value for key, value in live.items() if kinds.is_torch(value) and not _obstacle(value)}
    stored = {_identity(value) for key, value in plain.items() if key in nodes}
    implied = {key for key, value in plain.items() if key not in nodes and _identity(value) in stored}
    return {key: value for key, value in live.items() if key not in implied}


def _is_lazy(tensor: Any) -> bool:
    return kinds.is_torch(tensor, "nn.parameter.UninitializedTensorMixin")


def _obstacle(tensor: Any) -> str | None:
    return shards.obstacle(tensor) if shards.is_sharded(tensor) else kinds.obstacle(tensor)


def _identity(tensor: Any) -> object:
    return shards.identity(tensor) if shards.is_sharded(tensor) else kinds.identity(tensor)


def _is_live(value: Any, seen: set[int]) -> bool:
    """Return whether it is restored in place, or holds something that is."""
    if value is None or type(value) in (bool, int, float, str) or id(value) in seen:
        return False
    if kinds.is_tensor(value) or kinds.is_custom_mapping(value) or kinds.is_stateful(value):
        return True
    return generators.kind_of(value) is not None or _holds_live(value, seen)


def _holds_live(value: Any, seen: set[int]) -> bool:
    seen.add(id(value))
    items = value.values() if kinds.is_mapping(value) else value if isinstance(value, _SEQUENCES) else ()
    return any(_is_live(item, seen) for item in items)


def _replace_items(container: Any, items: Any) -> None:
    container.clear()
    if kinds.is_mapping(container):
        # Some subclasses refuse `update`, and others must see each assignment.
        for key, item in items.items():
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(items)
