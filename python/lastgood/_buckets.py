"""Gives a resumed DDP wrapper the gradient buckets that it had before.

After its first backward pass, DDP sorts its buckets by the order in which the gradients came. From three ranks on, a
gradient's place in its bucket decides the order of its sum. Without this, the first step after a resume would differ.
"""

from typing import Any

from . import _native
from ._frameworks import loaded_torch
from ._state import decode_config, encode_config


class Buckets:
    """The order is a property of the model, so the run has one note for each wrapper."""

    def __init__(self, books: _native.Books) -> None:
        self._books = books
        self._noted: set[int] = set()

    def note(self, wrappers: list[Any]) -> None:
        for number, wrapper in enumerate(wrappers):
            if number not in self._noted and _is_affected(wrapper):
                listed = wrapper._get_ddp_logging_data().get("rebuilt_per_bucket_param_indices", "")
                if order := [int(index) for index in listed.replace(",", " ").split()]:
                    self._books.set_note(f"buckets/{number}", encode_config(order))
                    self._noted.add(number)

    def restore(self, wrappers: list[Any]) -> None:
        """Every rank must call it."""
        for number, wrapper in enumerate(wrappers):
            if (
                _is_affected(wrapper)
                and not wrapper._has_rebuilt_buckets
                and (node := self._books.note(f"buckets/{number}"))
            ):
                _rehearse(wrapper, list(decode_config(node)))


def _is_affected(wrapper: Any) -> bool:
    # DDP never sorts the buckets if it looks for unused parameters, and a static graph has a first pass of its own.
    return wrapper.process_group.size() > 2 and not wrapper.find_unused_parameters and not wrapper.static_graph


def _rehearse(wrapper: Any, order: list[int]) -> None:
    """Tell the reducer of gradients in this order, as a backward pass would. No hook of the model runs."""
    reducer, torch = wrapper.reducer, loaded_torch()
    weights = [weight for weight in wrapper._module_parameters if weight.requires_grad]
    embeddings = (it for it in wrapper.modules() if isinstance(it, torch.nn.Embedding | torch.nn.EmbeddingBag))
    if sorted(order) != list(range(len(weights))) or any(embedding.sparse for embedding in embeddings):
        return
    # A pass before the resume has given it the order already.
    if not reducer._rebuild_buckets():
        gradients = [weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None

        def announce(_: Any) -> None:
            for index in order:
                reducer._autograd_hook(index)

        reducer.prepare_for_backward([])
        with torch.enable_grad():
            start = torch.zeros((), device=weights[0].device, requires_grad=True)
            start.register_hook(announce)
            start.backward()
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        reducer._rebuild_buckets()
    wrapper._has_rebuilt_buckets = True
