"""Follows each NaN and infinity of a step from the operator that made it, to find one that reaches the loss."""

import linecache
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from .._state.arrays import dtensor

_OURS = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]))
_INSTALLED = (*{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")}, "<")
_LOADER = str(Path(__file__).with_name("_loader.py"))
_MOST_ROWS = 1000
Place = tuple[str | None, str | None, int | None]


@dataclass
class _Origin:
    number: int
    # Whether it is an infinity that was asked for, as in a mask. An operator that makes a NaN of that is the fault.
    is_mask: bool
    facts: dict[str, Any]


class Trace(TorchDispatchMode):
    """It changes no value. An origin belongs to a storage, so that views and saved tensors share it."""

    def __init__(self, names: dict[torch.nn.Module, str], model: torch.nn.Module, loader: Callable[[], Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._names, self._model, self._loader = names, model, loader
        self._origins: dict[StorageWeakRef, _Origin] = {}
        self._reached: list[_Origin] = []
        self._modules: list[str] = []
        # Where in the forward pass each node of autograd was made.
        self._places: dict[int, Place] = {}
        self._hooks: list[Any] = []
        self._count, self._rows = 0, 0
        self._updating = self._scaled = False

    def start(self) -> None:
        self._hooks = [
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave, always_call=True),
            register_optimizer_step_pre_hook(lambda *_: setattr(self, "_updating", True)),
        ]
        self.__enter__()  # type: ignore[no-untyped-call]

    def stop(self) -> None:
        if self._hooks:
            self.__exit__(None, None, None)  # type: ignore[no-untyped-call]
            while self._hooks:
                self._hooks.pop().remove()
            for parameter in self._model.parameters():
                self.reaches(parameter)

    def reaches(self, tensor: torch.Tensor) -> None:
        """Note a tensor that training depends on: the loss, a gradient or a weight."""
        for part in _floats([tensor]):
            if (origin := self._origins.get(_key(part))) and _is_bad(part):
                self._reached.append(origin)

    def first_bad_op(self) -> dict[str, Any] | None:
        # A scaler expects its gradients to overflow now and then, and skips the update.
        handled = ("backward", "scaling", "received") if self._scaled else ()
        faults = [origin for origin in self._reached if origin.facts["phase"] not in handled]
        return min(faults, key=lambda it: (it.facts["phase"] == "received", it.number)).facts if faults else None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, node, leaves = op.overloadpacket.__name__, torch._C._current_autograd_node(), tree_leaves((args, kwargs))
        inputs = [] if name in ("fill_", "zero_") else _floats(args[1:2] if name == "copy_" else leaves)
        place = self._place(node)
        self._scaled |= name.startswith("_amp_foreach_non_finite_check")
        if name == "ones_like" and node is None and inputs and inputs[0].numel() == 1:
            # This is how a backward pass begins.
            self.reaches(inputs[0])
        is_collective = "c10d" in op.namespace and name != "wait_tensor"
        changes = op._schema.is_mutable or is_collective
        # What an operator overwrites cannot be looked at afterwards.
        before = [_statistics(it) for it in inputs] if changes else None
        result = op(*args, **kwargs or {})
        if "empty" in name or op.is_view or name in ("resize_", "set_"):
            return result
        outputs = _floats(tree_leaves(result)) or (_floats(tree_leaves(args[:1])) if changes else [])
        # A collective's result may still be on its way, so it counts as bad until it is looked at.
        bad = outputs if is_collective else [it for it in outputs if _is_bad(it)]
        # Which samples a batch has is known only once the loader has given it.
        if bad and not _is_called_from(_LOADER):
            statistics = before or [_statistics(it) for it in inputs]
            is_asked_for = any(isinstance(it, float) and abs(it) == float("inf") for it in leaves)
            origin = self._origin(op, place, node, (inputs, statistics, bad), is_asked_for)
            self._origins.update(dict.fromkeys(map(_key, bad), origin))
        return result

    def _origin(self, op: Any, place: Place, node: Any, tensors: tuple[Any, Any, Any], is_asked_for: bool) -> _Origin:
        inputs, statistics, bad = tensors
        sources = [(it, stats) for it, stats in zip(inputs, statistics, strict=True) if stats["non_finite"]]
        known = [origin for it, _ in sources if (origin := self._origins.get(_key(it)))]
        is_received = "c10d" in op.namespace and not sources
        has_nan = is_received or any(bool(it.isnan().any()) for it in bad)
        if faults := [origin for origin in known if not origin.is_mask]:
            return min(faults, key=lambda origin: origin.number)
        if known and not has_nan:
            return known[0]
        phase = "received" if is_received else self._phase(node)
        found = [it for it, stats in sources if _key(it) not in self._origins]
        weights = {_key(it) for it in _floats(self._model.parameters())} if found else set()
        if any(_key(it) in weights for it in found):
            phase = "weights"
        elif any(stats["nan"] for it, stats in sources if _key(it) not in self._origins):
            phase, bad = "data", found
        self._count += 1
        module, file, line = place
        facts = {"op": str(op.overloadpacket), "phase": phase, "module": module, "file": file, "line": line}
        facts |= {
            "code": linecache.getline(file or "", line or 0).strip(),
            "inputs": statistics[:8],
            **({"rows": None, "samples": None} if is_received else self._rows_of(bad[0])),
        }
        is_mask = not has_nan and phase != "weights" and (is_asked_for or bool(found))
        return _Origin(self._count, is_mask, facts)

    def _phase(self, node: Any) -> str:
        if node is not None:
            return "backward"
        return "update" if self._updating else "scaling" if _is_called_from("grad_scaler.py") else "forward"

    def _rows_of(self, tensor: torch.Tensor) -> dict[str, Any]:
        """Say which rows of the batch are bad, if the tensor's first axis is the batch's, or that and a sequence's."""
        loader = self._loader()
        batch = None if loader is None else loader.last_batch
        # Before the model has run, only the loader can say how many rows a stream's batch has.
        full = loader.batch_size if batch and loader.batch_size > 1 else 0
        count = len(batch.indices) if batch and batch.indices else self._rows or full
        if not count or not tensor.ndim or len(tensor) % count:
            return {"rows": None, "samples": None}
        rows = (~tensor.isfinite()).reshape(count, -1).any(1).nonzero().flatten().tolist()[:_MOST_ROWS]
        samples = [batch.indices[row] for row in rows] if batch and batch.indices else None
        return {"rows": rows, "samples": samples and [it if isinstance(it, int | str) else repr(it) for it in samples]}

    def _place(self, node: Any) -> Place:
        if node is not None:
            return self._places.get(node._sequence_nr(), (None, None, None))
        frames, frame = [], sys._getframe()
        while frame.f_back:
            frame = frame.f_back
            if not frame.f_code.co_filename.startswith(_OURS):
                frames.append(frame)
                if not frame.f_code.co_filename.startswith(_INSTALLED):
                    frames = [frame]
                    break
        module = self._modules[-1] if self._modules else None
        place = (module, frames[0].f_code.co_filename, frames[0].f_lineno) if frames else (module, None, None)
        # Autograd has made its node before the operator gets here.
        self._places.setdefault(torch._C._autograd._get_sequence_nr() - 1, place)
        return place

    def _enter(self, module: torch.nn.Module, args: Any) -> None:
        if module in self._names:
            if not self._modules:
                self._updating = False
                self._rows = next((len(it) for it in tree_leaves(args) if torch.is_tensor(it) and it.ndim), self._rows)
            self._modules.append(self._names[module])

    def _leave(self, module: torch.nn.Module, *_: Any) -> None:
        if module in self._names and self._modules:
            self._modules.pop()


def _floats(values: Any) -> list[torch.Tensor]:
    tensors = (dtensor.local(it) if dtensor.is_sharded(it) else it for it in values if isinstance(it, torch.Tensor))
    plain = (it for it in tensors if type(it) in (torch.Tensor, torch.nn.Parameter) and it.layout is torch.strided)
    return [it for it in plain if it.is_floating_point() and it.itemsize > 1 and it.numel() and not it.is_meta]


def _key(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())  # type: ignore[no-untyped-call]


def _is_bad(tensor: torch.Tensor) -> bool:
    return not bool(tensor.isfinite().all())


def _statistics(tensor: torch.Tensor) -> dict[str, Any]:
    with _disable_current_modes():
        finite = tensor.detach()[tensor.isfinite()]
        low, high = (float(f"{it.item():.6g}") for it in finite.aminmax()) if finite.numel() else (None, None)
        return {
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": list(tensor.shape),
            "min": low,
            "max": high,
            "zero": int((finite == 0).sum()),
            "nan": int(tensor.isnan().sum()),
            "non_finite": tensor.numel() - finite.numel(),
        }


def _is_called_from(file: str) -> bool:
    frame = sys._getframe()
    while frame.f_back and not frame.f_code.co_filename.endswith(file):
        frame = frame.f_back
    return frame.f_back is not None
