"""Records a model's activations, gradients and weights while it trains."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._arguments import whole
from .._errors import UnsupportedValueError, UsageError, warn
from .._run import Run
from .._state import encode_config, wrappers
from .._state.arrays import dtensor
from ._graph import Tracer, parameter_op
from ._loader import Loader
from ._scaler import ScalerHook


def watch(
    run: Run,
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | None = None,
    *,
    every: int = 1,
    loader: Loader | None = None,
    values: bool = False,
) -> Watcher:
    """Record `model`'s activations, gradients and weights at each step that is a multiple of `every`.

    Args:
        optimizer: the one whose update ends a step; by default, any that holds one of the model's parameters.
        loader: the loader whose batches are noted; by default, the one in the state given to `resume` or `commit`.
        values: keep every tensor's values, not only its statistics and hash.
    """
    for name, value, kind, needed in (
        ("run", run, Run, True),
        ("model", model, torch.nn.Module, True),
        ("optimizer", optimizer, torch.optim.Optimizer, False),
        ("loader", loader, Loader, False),
    ):
        if (needed or value is not None) and not isinstance(value, kind):
            raise UsageError(f"watch needs a {kind.__name__} as its {name}, not a {type(value).__name__}")
    every = whole(every, "every", least=1)
    if rerun := run._progress.rerun:
        rerun.watch({"model": model}, optimizer)
        return cast(Watcher, rerun.watcher)
    # A run has one watcher, so running a notebook's cell again replaces the old one.
    for old in list(run._progress.listeners):
        old.remove()
    return Watcher(run, wrappers.unwrap(model), optimizer, every, loader, values)


class Watcher:
    """The hooks that `watch` set. They go with `remove`, at the end of a `with` block, or when the run closes."""

    def __init__(
        self,
        run: Run,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer | None,
        every: int,
        loader: Loader | None,
        values: bool,
    ) -> None:
        self._run, self._model, self._optimizer = run, model, optimizer
        self._every, self._loader, self._values = every, loader, values
        self._pid = os.getpid()
        self._step: int
        self._names = {module: name or type(module).__name__ for name, module in model.named_modules()}
        # FSDP2 swaps these for whole copies during a pass, and leaves some so after an evaluation.
        self._shards = {name: p for name, p in model.named_parameters() if dtensor.is_sharded(p)}
        self._gradient_hooks: dict[torch.Tensor, Any] = {}
        self._tracer: Tracer | None = None
        self._graph_recorded = False
        self._refused: set[str] = set()
        self._eagerly: contextlib.ExitStack | None = None
        self._resumed()
        after_update = torch.compiler.disable(self._after_update)  # type: ignore[no-untyped-call]
        # Global hooks leave the model as it is: it can still be copied, and keeps torch's fast paths.
        self._hooks: list[Any] = [
            register_module_forward_pre_hook(self._before_forward),
            register_module_forward_hook(self._after_forward, always_call=True),
            register_optimizer_step_post_hook(after_update),
            ScalerHook(after_update),
        ]
        self._hook_gradients()
        run._progress.listeners.append(self)

    @property
    def step(self) -> int:
        """The step under way, or else the next. Set it before a forward pass to number steps your own way."""
        return self._step

    @step.setter
    def step(self, step: int) -> None:
        step = whole(step, "a step")
        if step != self._step:
            self._finish()
            self._step = step
            self._step_changed()

    def remove(self) -> None:
        """Stop watching. Removing twice does nothing."""
        for hook in (*self._hooks, *self._gradient_hooks.values()):
            hook.remove()
        self._hooks, self._gradient_hooks, self._tracer, self._begun = [], {}, None, False
        self._run_eagerly(False)
        if self in self._run._progress.listeners:
            self._run._progress.listeners.remove(self)

    def __enter__(self) -> Watcher:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def _resumed(self) -> None:
        progress = self._run._progress
        done = max(self._run.steps(), default=0) if progress.step is None else int(progress.step)
        self._step, self._initial = done + 1, not done and not progress.restored
        self._begun = self._training = False
        self._outermost: torch.nn.Module | None = None
        self._entered: torch.nn.Module | None = None
        self._batch: object = None
        # A parameter that has had its gradient in this step, and its version at that time.
        self._last_gradient: tuple[torch.Tensor, int] | None = None
        self._step_changed()

    def _step_changed(self) -> None:
        self._run_eagerly(self._is_watched())

    def _run_eagerly(self, eagerly: bool) -> None:
        """Set compiled code aside for a watched step. Hooks would break its graphs, and have it compiled again."""
        if self._eagerly and not eagerly:
            self._eagerly.close()
            self._eagerly = None
        elif eagerly and not self._eagerly and hasattr(torch.compiler, "set_stance"):
            self._eagerly = contextlib.ExitStack()
            self._eagerly.enter_context(torch.compiler.set_stance("force_eager"))

    def _committing(self, step: int) -> None:
        if step >= self._step:
            self.step = step + 1

    def _before_forward(self, module: torch.nn.Module, args: object) -> None:
        if torch.compiler.is_compiling() or module not in self._names or self._is_ignored_pass():
            return
        self._entered = module
        # Ctrl-C leaves a pass without calling its hooks, so the model itself always starts a new one.
        if self._outermost is None or module is self._model:
            self._outermost = module
            self._training = self._model.training and torch.is_grad_enabled()
            if self._training:
                # A cleared gradient or a changed weight shows that the last step ended without an optimizer's update.
                last = self._last_gradient
                if last and (last[0].grad is None or last[0]._version != last[1]):
                    self._finish()
                self._begin()

    def _after_forward(self, module: torch.nn.Module, args: object, output: object) -> None:
        if torch.compiler.is_compiling() or module not in self._names or self._is_ignored_pass():
            return
        if module is self._outermost:
            self._outermost = None
        # A leaf is a module that called no other. That covers attention, which never calls its child.
        if module is self._entered and self._training and self._is_watched():
            name, outputs = self._names[module], list(_tensors(output))
            if self._tracer:
                self._tracer.add(name, module, outputs)
            self._record(self._step, [(name, slot, type(module).__name__, x) for slot, x in enumerate(outputs)])

    def _after_gradient(self, name: str, parameter: torch.Tensor) -> None:
        if parameter.grad is None or os.getpid() != self._pid:
            return
        if not self._begun:
            self._begin()
        self._last_gradient = parameter, parameter._version
        if self._is_watched():
            self._record_graph()
            gradient = parameter.grad.coalesce().values() if parameter.grad.is_sparse else parameter.grad
            self._record(self._step, [(f"gradients/{name}", 0, "Gradient", gradient)])

    def _after_update(self, optimizer: torch.optim.Optimizer, *arguments: object) -> None:
        if self._optimizer is None:
            ours = any(p in self._gradient_hooks for group in optimizer.param_groups for p in group["params"])
        else:
            ours = optimizer is self._optimizer
        if ours and os.getpid() == self._pid:
            self._finish()

    def _is_ignored_pass(self) -> bool:
        """Return whether this pass runs in a loader's worker, or is activation checkpointing's repeat of one."""
        return os.getpid() != self._pid or torch._C._current_graph_task_id() != -1

    def _is_watched(self) -> bool:
        return self._step % self._every == 0

    def _begin(self) -> None:
        if not self._begun:
            self._hook_gradients()
            if self._initial:
                self._initial = False
                self._record_weights(0)
            self._begun = True
            if self._is_watched() and not self._graph_recorded:
                self._tracer = Tracer(self._model)
        loader = self._run._progress.loader if self._loader is None else self._loader
        batch = None if loader is None else loader.last_batch
        if batch is not None and batch is not self._batch and self._is_watched():
            self._batch = batch
            self._run._debugger.record_batch(self._step, encode_config(batch))

    def _finish(self) -> None:
        if not self._begun:
            return
        step, watched = self._step, self._is_watched()
        self._step, self._begun, self._last_gradient, self._batch, self._outermost = step + 1, False, None, None, None
        if watched:
            self._record_graph()
            self._record_weights(step)
        self._step_changed()

    def _parameters(self) -> Iterator[tuple[str, torch.Tensor]]:
        return ((name, self._shards.get(name, parameter)) for name, parameter in self._model.named_parameters())

    def _hook_gradients(self) -> None:
        """Hook the parameters that lack a hook, since one may be unfrozen at any step."""
        for name, parameter in self._parameters():
            if (
                parameter.requires_grad
                and parameter not in self._gradient_hooks
                and not torch.nn.parameter.is_lazy(parameter)
            ):
                hook = functools.partial(self._after_gradient, name)
                self._gradient_hooks[parameter] = parameter.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]

    def _record_graph(self) -> None:
        if self._tracer:
            device = next((parameter.device for parameter in self._model.parameters()), torch.device("cpu"))
            location = (socket.gethostname(), device.type, device.index or 0)
            self._run._debugger.record_graph(type(self._model).__name__, self._tracer.nodes(), location)
            self._tracer, self._graph_recorded = None, True

    def _record_weights(self, step: int) -> None:
        parameters = self._parameters()
        self._record(
            step, [(name, 0, parameter_op(p), p) for name, p in parameters if not torch.nn.parameter.is_lazy(p)]
        )
        self._run.end_step()

    def _record(self, step: int, tensors: Iterable[tuple[str, int, str, torch.Tensor]]) -> None:
        for name, slot, op, tensor in tensors:
            held = dtensor.local(tensor) if dtensor.is_sharded(tensor) else tensor
            try:
                self._run._record(step, [(name, slot, op, held)], self._values)
            except UnsupportedValueError as error:
                if name not in self._refused:
                    self._refused.add(name)
                    warn([f"{error}; it is not watched"])


def _tensors(output: object) -> Iterator[torch.Tensor]:
    if isinstance(output, torch.Tensor):
        yield output
    elif isinstance(output, Mapping | tuple | list):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors(item)
