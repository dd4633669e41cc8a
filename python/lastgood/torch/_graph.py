"""Finds which modules and parameters each module reads, from the autograd graph of one pass."""

from typing import Any

import torch


def parameter_op(parameter: torch.Tensor) -> str:
    return "Parameter" if parameter.requires_grad else "FrozenParameter"


class Tracer:
    """Collects the nodes in the order in which they ran."""

    def __init__(self, model: torch.nn.Module) -> None:
        parameters = dict(model.named_parameters())
        self._parameters = {id(parameter): name for name, parameter in parameters.items()}
        self._nodes: dict[str, tuple[str, list[str]]] = {name: (parameter_op(p), []) for name, p in parameters.items()}
        self._producers: dict[Any, str] = {}

    def add(self, name: str, module: torch.nn.Module, outputs: list[torch.Tensor]) -> None:
        _, inputs = self._nodes.setdefault(name, (type(module).__name__, []))
        made = [output.grad_fn for output in outputs if output.grad_fn is not None]
        found = [self._parameters.get(id(parameter)) for parameter in module.parameters()]
        waiting: list[Any] = list(made)
        seen = set()
        while waiting:
            function = waiting.pop()
            if function is None or function in seen:
                continue
            seen.add(function)
            if function in self._producers:
                found.append(self._producers[function])
            elif hasattr(function, "variable"):
                found.append(self._parameters.get(id(function.variable)))
            else:
                waiting.extend(earlier for earlier, _ in function.next_functions)
        inputs.extend(source for source in dict.fromkeys(found) if source and source not in inputs)
        self._producers.update(dict.fromkeys(made, name))

    def nodes(self) -> list[tuple[str, str, list[str]]]:
        return [(name, op, inputs) for name, (op, inputs) in self._nodes.items()]
