"""Finds the tensors that DDP keeps the same on all ranks, of which each rank then commits only a share."""

import weakref
from collections.abc import Iterable
from typing import Any

from .._errors import warn
from .._frameworks import is_torch
from .encode import Encoder


class Replicas:
    """Those are the weights of a DDP wrapper, and their state in an optimizer. Buffers are each rank's own."""

    def __init__(self, world_size: int) -> None:
        self._world_size = world_size
        self._known: list[weakref.ref[Any]] = []
        self.must_find = False

    def know(self, *objects: Any) -> None:
        """Note the wrapper and the optimizers of a trainer that commits only what is inside them."""
        self._known = [weakref.ref(it) for it in objects]

    def wrappers(self, objects: Iterable[Any]) -> list[Any]:
        """Return the DDP wrappers in these objects and the known ones.

        One with a communication hook is left out, since that may let the weights drift apart, as local SGD does.
        """
        if self._world_size == 1:
            return []
        modules = (it for it in self._with_known(objects) if is_torch(it, "nn.Module"))
        found = (
            it for module in modules for it in module.modules() if is_torch(it, "nn.parallel.DistributedDataParallel")
        )
        return [wrapper for wrapper in dict.fromkeys(found) if not wrapper._comm_hooks]

    def names(self, captured: Encoder) -> list[str]:
        weights = [
            weight
            for wrapper in self.wrappers(captured.trained)
            if wrapper.process_group.size() == self._world_size
            for name, weight in wrapper.module.named_parameters()
            if name not in wrapper.parameters_to_ignore
        ]
        objects = self._with_known(captured.trained)
        states = [it.state for it in objects if is_torch(it, "optim.Optimizer")] if weights else []
        entries = (state.get(weight) for state in states for weight in weights)
        tensors = [*weights, *(it for entry in entries if isinstance(entry, dict) for it in entry.values())]
        names = list(set(filter(None, map(captured.name_of, filter(is_torch, tensors))))) + captured.replicated
        if self.must_find and not names and not any(within for *_, within in captured.tensors):
            self.must_find = False
            warn(["check_replicas has found nothing to check; put the DDP wrapper itself in the state"])
        return names

    def _with_known(self, objects: Iterable[Any]) -> list[Any]:
        return [*objects, *(known() for known in self._known)]
