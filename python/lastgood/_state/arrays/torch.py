"""The adapter for torch's tensors and parameters."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ... import _native
from ..._frameworks import is_torch, loaded_torch
from .. import dtypes
from ..adapters import Stored
from ..decode import Decoder
from ..encode import Encoder, torch_node
from ..memory import PIECE, StridedArrays
from ..nodes import Node, Path
from ..plan import Plan

_KEPT_PINNED = 4
_pinned: list[Any] = []
_pinned_lock = threading.Lock()


class TorchTensors(StridedArrays):
    """Adapts `Tensor`. The details of a stored one say if it was a parameter, needed a gradient, and was on a GPU."""

    # A bare "tensor" node comes here if NumPy lacks its dtype.
    tags: tuple[str, ...] = ("torch", "torch.Tensor", "tensor")

    def matches(self, value: Any) -> bool:
        return is_torch(value)

    def dtype_name(self, array: Any) -> str:
        return dtypes.torch_name(array.dtype)

    def obstacle(self, array: Any) -> str | None:
        torch = loaded_torch()
        if type(array) is not torch.Tensor and type(array) is not torch.nn.Parameter:
            return f"a {type(array).__name__}, a subclass of Tensor"
        if array.is_meta:
            return "a meta tensor, which has no data"
        if array.is_quantized:
            return "a quantized tensor"
        if _lacks_strides(array):
            return "a sparse or nested tensor"
        if array.numel() and not array.data_ptr():
            return "a tensor whose storage was freed"
        return super().excess(array)

    def excess(self, array: Any) -> str | None:
        return None if _lacks_strides(array) else super().excess(array)

    def identity(self, array: Any) -> object:
        view = array.shape, array.stride(), array.is_conj(), array.is_neg()
        return (array.data_ptr(), array.device, array.dtype, view) if array.nbytes else id(array)

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        dtype = self.dtype_name(value)
        known, parameter = dtype in dtypes.STORED, type(value) is not loaded_torch().Tensor
        reference = encoder.tensor(value, dtype if known else None, path)
        if known and value.is_cpu and not parameter and not value.requires_grad:
            return torch_node(reference)
        return torch_node(reference, dtype, list(value.shape), parameter, value.requires_grad, value.is_cuda)

    def stored(self, node: Node, sources: Mapping[str, _native.Tensor]) -> Stored:
        if node[0] == "torch.Tensor":
            (_, name), dtype, shape, *flags = node[1]
            return Stored(self, name, sources[name], dtype, tuple(shape), flags)
        source = sources[name := node[1] if node[0] == "tensor" else node[1][1]]
        return Stored(self, name, source, source.dtype, tuple(source.shape), (False, False, False))

    def build(self, stored: Stored, decoder: Decoder) -> Any:
        tensor, (is_parameter, requires_grad, _) = super().build(stored, decoder), stored.details
        parameter = loaded_torch().nn.Parameter
        if (isinstance(tensor, parameter), tensor.requires_grad) == (is_parameter, requires_grad):
            return tensor
        if (key := (stored.name, is_parameter, requires_grad)) not in decoder.made:
            view = parameter(tensor.detach(), requires_grad=False) if is_parameter else tensor.detach()
            decoder.made[key] = view.requires_grad_(requires_grad)
        return decoder.made[key]

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        # A parameter or a DTensor is never replaced, since its module or its mesh would not follow.
        return plan.array(live, node, path, replaceable=type(live) is loaded_torch().Tensor)

    def is_lazy(self, array: Any) -> bool:
        return isinstance(array, loaded_torch().nn.parameter.UninitializedTensorMixin)

    def empty(self, stored: Stored, device: str = "cpu") -> Any:
        import torch

        device = device if stored.details[2] and torch.cuda.is_available() else "cpu"
        return torch.empty(stored.shape, dtype=dtypes.decode_torch(stored.dtype), device=device)

    def strides(self, array: Any) -> tuple[int, ...]:
        return tuple(step * array.itemsize for step in array.stride())

    def region(self, array: Any) -> tuple[int, int] | None:
        plain = array.is_cpu and array.is_contiguous() and not array.is_conj() and not array.is_neg()
        return (array.data_ptr(), array.nbytes) if plain else None

    def opaque(self, array: Any) -> Any:
        if array.is_conj() or array.is_neg() or array.itemsize > 8:
            return array.detach()
        return array.detach().view(getattr(loaded_torch(), f"int{8 * array.itemsize}"))

    @contextmanager
    def staging(self, like: Any, count: int) -> Iterator[tuple[Any, int]]:
        torch = loaded_torch()
        if not like.is_cuda:
            buffer = torch.empty(count, dtype=like.dtype, device="cpu")
            yield buffer, buffer.data_ptr()
            return
        with _pinned_lock:
            buffer = _pinned.pop() if _pinned else None
        if buffer is None:
            buffer = torch.empty(PIECE, dtype=torch.uint8, device="cpu", pin_memory=True)
        yield buffer.view(like.dtype), buffer.data_ptr()
        with _pinned_lock:
            if len(_pinned) < _KEPT_PINNED:
                _pinned.append(buffer)

    def copy(self, to: Any, source: Any) -> None:
        with loaded_torch().inference_mode():
            to.copy_(source)

    def synchronize(self, arrays: list[Any], writing: bool = False) -> None:
        # Wait for every stream, since the threads that copy the pieces do not use the caller's.
        for device in {array.device for array in arrays if array.is_cuda}:
            loaded_torch().cuda.synchronize(device)
        for array in arrays if writing else ():
            if not array.is_inference():
                loaded_torch().autograd.graph.increment_version(array)


def _lacks_strides(tensor: Any) -> bool:
    return tensor.layout is not loaded_torch().strided or bool(tensor.is_nested)
