"""Matches a live state with a stored one. Nothing live changes until the planned reads and actions are run."""

from collections.abc import Callable, Mapping
from typing import Any

from . import dtypes, memory
from .adapters import Stored, adapter_of, array_adapter, composite_adapter
from .decode import Decoder
from .nodes import Node, Path, where

# What a match returns, in place of a value, once it has noted a mismatch.
SKIPPED = object()


class Plan:
    """Collects what a restore will do and what does not fit. Adapters call it for the values inside theirs."""

    def __init__(self, decoder: Decoder, replacements: Mapping[Path, Any]) -> None:
        self.decoder = decoder
        self._replacements = replacements
        # For each immutable array that is still to be read: it adds its reads, and says how to make it from them.
        self.wanted: dict[Path, Callable[[memory.Reads], Callable[[], Any]]] = {}
        self.within_nnx = False
        self.actions: list[tuple[Path, Callable[[], object]]] = []
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.unfit: list[Path] = []  # The objects of which no tensor is restored.
        self.fitted = 0  # The number of tensors that are restored.
        self.has_weights = False  # Whether any of them belongs to a module.
        self.refilled: set[int] = set()  # The ids of the containers that already have their new items.
        self.sources: dict[object, Stored] = {}  # The stored tensor that fills each live array, by its identity.

    def defer(self, path: Path, action: Callable[[], object]) -> None:
        """Run `action` once the whole state has been matched and its tensors have been read."""
        self.actions.append((path, action))

    def replacement(self, path: Path, live: Any, read: Callable[[memory.Reads], Callable[[], Any]]) -> Any:
        """Return the new array for an immutable one. The first plan only asks for it, so that all are read together."""
        if path not in self._replacements:
            self.wanted[path] = read
        return self._replacements.get(path, live)

    def mismatch(self, path: Path, text: str) -> object:
        self.problems.append(f"{where(path)}: {text}")
        return SKIPPED

    def entries(self, live: Mapping[Any, Any], nodes: dict[Any, Node], path: Path) -> dict[Any, Any]:
        """Match two mappings, and return the values that fit, in the stored order."""
        self.compare_keys(live, nodes, path)
        keys = sorted((key for key in nodes if key in live), key=lambda key: not adapter_of(live[key]).restores_first)
        found = {key: self._entry(live[key], nodes[key], (*path, key)) for key in keys}
        self.unfit += [(*path, key) for key in live if key not in nodes and _owns_tensors(live[key])]
        return {key: found[key] for key in nodes if found.get(key, SKIPPED) is not SKIPPED}

    def compare_keys(self, live: Mapping[Any, Any], nodes: dict[Any, Node], path: Path) -> None:
        for ours, theirs, text in (live, nodes, "missing from the checkpoint"), (nodes, live, "only in the checkpoint"):
            self.problems += [f"{where((*path, key))}: {text}" for key in ours if key not in theirs]

    def array(self, live: Any, node: Node, path: Path, replaceable: bool) -> Any:
        """Match a live array with a node, and return that array, a new one to replace it, or `SKIPPED`."""
        value = self._array(live, node, path, replaceable)
        self.fitted += value is not SKIPPED
        return value

    def _entry(self, live: Any, node: Node, path: Path) -> Any:
        problems, unfit, fitted, adapter = len(self.problems), len(self.unfit), self.fitted, adapter_of(live)
        value = adapter.restore(live, node, self, path)
        if len(self.problems) > problems and self.fitted == fitted and (_owns_tensors(live) or adapter.gains_tensors):
            self.unfit[unfit:] = [path]
        return value

    def _array(self, live: Any, node: Node, path: Path, replaceable: bool) -> Any:
        adapter, stored = array_adapter(live), self.decoder.stored(node)
        if adapter and stored is None and (composite := composite_adapter(live)):
            return composite.restore(live, node, self, path)
        if adapter is None or stored is None:
            return self.mismatch(path, "a tensor here, but not in the checkpoint")
        if adapter.is_lazy(live):
            return self.decoder.array(stored)
        if obstacle := adapter.obstacle(live):
            return self.mismatch(path, f"cannot restore into {obstacle}")
        if (here := (adapter.dtype_name(live), tuple(live.shape))) != (there := (stored.dtype, stored.shape)):
            return self.mismatch(path, f"{dtypes.describe(*here)} here, {dtypes.describe(*there)} in the checkpoint")
        if adapter.read_into(live, stored, self):
            return live
        if replaceable:
            return self.decoder.array(stored)
        other = self.sources[memory.strided_adapter(live).identity(live)]
        if memory.same_bytes(other.source, stored.source):
            return live
        return self.mismatch(path, f"tied to {other.name!r} here, but they differ in the checkpoint")


def has_tensors(value: Any) -> bool:
    return adapter_of(value).has_tensors(value, set())


def _owns_tensors(value: Any) -> bool:
    return not array_adapter(value) and has_tensors(value)
