"""The adapter for torch's tensors and parameters."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ... import _native
from ..._frameworks import is_torch, loaded_torch
from .. import dtypes
from ..adapters import Stored
from ..decode import Decoder
from ..encode import Encoder, torch_node
from ..memory import StridedArrays
from ..nodes import Node, Path
from ..plan import Plan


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
        return None if array.is_contiguous() else super().excess(array)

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
        torch = loaded_torch()
        return type(array) is not torch.Tensor and isinstance(array, torch.nn.parameter.UninitializedTensorMixin)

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

    def device(self, array: Any) -> Any:
        return array.device if array.is_cuda else None

    def buffer(self, size: int, device: Any) -> tuple[Any, int]:
        # Torch reuses a pinned buffer only after the copies that were begun with it have ended.
        torch = loaded_torch()
        buffer = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=device is not None)
        return buffer, buffer.data_ptr()

    def copy(self, pairs: list[tuple[Any, Any]], device: Any) -> Callable[[], object]:
        torch = loaded_torch()
        if device is None:
            _copy(pairs, non_blocking=False)
            return lambda: None
        # Without the first, leaving the stream would make a context on GPU 0, which is a new thread's current one.
        with torch.cuda.device(device), torch.cuda.stream(stream := _side_stream(device)):
            _copy(pairs, non_blocking=True)
            wait: Callable[[], object] = stream.record_event().synchronize
        return wait

    def synchronize(self, arrays: list[Any], writing: bool = False) -> None:
        # Wait for every stream, since the threads that copy the pieces do not use the caller's.
        for device in {array.device for array in arrays if array.is_cuda}:
            loaded_torch().cuda.synchronize(device)
        for array in arrays if writing else ():
            if not array.is_inference():
                loaded_torch().autograd.graph.increment_version(array)


def _copy(pairs: list[tuple[Any, Any]], non_blocking: bool) -> None:
    with loaded_torch().inference_mode():
        for to, source in pairs:
            # Torch may apply a lazy conjugation or negation on the host, and would not wait for the bytes.
            is_lazy = to.is_conj() or to.is_neg() or source.is_conj() or source.is_neg()
            to.copy_(source, non_blocking=non_blocking and not is_lazy)


@functools.cache
def _side_stream(device: Any) -> Any:
    return loaded_torch().cuda.Stream(device)


def _lacks_strides(tensor: Any) -> bool:
    return tensor.layout is not loaded_torch().strided or bool(tensor.is_nested)
