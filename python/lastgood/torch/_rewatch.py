"""Watches the one step that `lastgood rerun` recomputes."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch

from .._run import Run
from .._state import wrappers
from ._trace import Trace
from ._watch import Watcher


class StepWatcher(Watcher):
    """It keeps values within a budget, traces if asked to, and says when a later step begins."""

    def __init__(
        self, run: Run, modules: dict[str, Any], optimizer: Any, orders: dict[str, Any], next_step: Callable[[], None]
    ) -> None:
        self._wanted, self._budget, self._next_step = orders["step"], orders["budget"], next_step
        self._traces, self._began, self._all_values = orders["trace"], False, True
        self._trace: Trace | None = None
        dynamo = sys.modules.get("torch._dynamo.eval_frame")
        inner = (it for module in modules.values() for it in module.modules())
        compiled = getattr(dynamo, "OptimizedModule", ())
        self._compiled = any(isinstance(it, compiled) or getattr(it, "_compiled_call_impl", None) for it in inner)
        bare = [(name.replace(".", "_"), wrappers.unwrap(module)) for name, module in modules.items()]
        model = bare[0][1] if len(bare) == 1 else torch.nn.ModuleDict(dict(bare))
        super().__init__(run, model, optimizer, 1, None, False)

    def findings(self) -> dict[str, Any]:
        self._end_trace()
        found = self._trace and self._trace.first_bad_op()
        return {
            "began": self._began,
            "all_values": self._all_values,
            "eager": self._compiled,
            "first_bad_op": found and {**found, "rank": self._run.rank},
        }

    def remove(self) -> None:
        self._end_trace()
        super().remove()

    def _is_watched(self) -> bool:
        return bool(self._step == self._wanted)

    def _step_changed(self) -> None:
        super()._step_changed()
        if not self._is_watched():
            self._end_trace()
        elif self._traces and self._trace is None:
            self._trace = Trace(self._names, self._model, lambda: self._run._progress.loader)
            self._trace.start()

    def _end_trace(self) -> None:
        if self._trace:
            self._trace.stop()

    def _begin(self) -> None:
        if self._step > self._wanted:
            self._next_step()
        self._began |= self._is_watched()
        self._initial = False
        super()._begin()

    def _record(self, step: int, tensors: Iterable[tuple[str, int, str, torch.Tensor]]) -> None:
        with torch.utils._python_dispatch._disable_current_modes():
            for name, slot, op, tensor in tensors:
                # The checkpoint has the weights.
                is_weight = isinstance(tensor, torch.nn.Parameter)
                self._values = not is_weight and tensor.nbytes <= self._budget
                self._budget -= tensor.nbytes if self._values else 0
                self._all_values &= self._values or is_weight
                if self._trace and op == "Gradient":
                    self._trace.reaches(tensor)
                super()._record(step, [(name, slot, op, tensor)])
