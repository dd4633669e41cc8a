"""The adapter for torch's optimizers, with the checks that their `load_state_dict` leaves out."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from ..._frameworks import is_torch, loaded_torch
from .. import dtypes
from ..arrays.torch import TorchTensors
from ..encode import Encoder, object_node
from ..nodes import Node, Path, contents, tag_of, where
from ..plan import SKIPPED, Plan
from .stateful import StatefulObjects, prepare

# These entries have their parameter's shape. Others may be factored or flattened, so their shapes say nothing.
_ELEMENTWISE = {
    "exp_avg",
    "exp_avg_sq",
    "max_exp_avg_sq",
    "exp_inf",
    "momentum_buffer",
    "square_avg",
    "acc_delta",
    "sum",
}
# Each group's current and initial learning rate.
_Rates = list[tuple[float | None, float | None]]


class Optimizers(StatefulObjects):
    """Stores the state dict, the learning rate that the optimizer was made with, and each parameter's shape."""

    gains_tensors = True

    def matches(self, value: Any) -> bool:
        return is_torch(value, "optim.Optimizer")

    def has_tensors(self, value: Any, seen: set[int]) -> bool:
        return bool(getattr(value, "state", None))

    def encode(self, value: Any, encoder: Encoder, path: Path) -> Node:
        encoder.trained.append(value)
        state = encoder.node(value.state_dict(), path)
        return object_node(state, [_default_rate(value), [_describe(one) for one in _parameters(value)]])

    def restore(self, live: Any, node: Node, plan: Plan, path: Path) -> Any:
        decoder = plan.decoder
        parts = decoder.children(node)
        parts = parts if isinstance(parts, dict) else {}
        states, groups = decoder.children(parts.get("state")), decoder.children(parts.get("param_groups"))
        current = live.state_dict()
        if not isinstance(states, dict) or not isinstance(groups, list):
            if "param_groups" in current and "state" in current:
                return plan.mismatch(path, "an optimizer here, but not in the checkpoint")
            value = prepare(plan, current, contents(node), path)
            plan.defer(path, lambda: live.load_state_dict(value))
            return live
        ids = [decoder.value(dict(decoder.children(group) or {})["params"]) for group in groups]
        sizes, stored_sizes = [len(group["params"]) for group in live.param_groups], [len(group) for group in ids]
        if sizes != stored_sizes:
            return plan.mismatch(path, f"groups of {sizes} parameters here, {stored_sizes} in the checkpoint")
        default, shapes = node[1][1] if tag_of(node) == "optimizer" else (None, [None] * sum(sizes))
        loaded, by_id = [], {}
        for id_, parameter, shape in zip(chain(*ids), _parameters(live), shapes, strict=True):
            inner, nodes = (*path, "state", id_), decoder.children(states.get(id_))
            if not _parameter_fits(plan, parameter, shape, nodes, inner):
                by_id[id_] = live.state.get(parameter, SKIPPED)
            elif isinstance(nodes, dict):
                by_id[id_] = prepare(plan, _live_state(plan, live, parameter, nodes), states[id_], inner)
                loaded.append((parameter, by_id[id_]))
        state = {key: by_id[key] if key in by_id else decoder.value(child) for key, child in states.items()}
        whole = {key: prepare(plan, current.get(key), parts[key], (*path, key)) for key in parts if key != "state"}
        whole["state"] = {key: entry for key, entry in state.items() if entry is not SKIPPED}
        before = _rates(live)

        def load() -> None:
            live.load_state_dict(whole)
            _undo_casts(live, loaded)
            changes = dict.fromkeys(_overridden_rates(live, before, default))
            plan.warnings += [f"{where(path)} {change}" for change in changes]

        plan.defer(path, load)
        return live


def _parameter_fits(plan: Plan, parameter: Any, there: str | None, nodes: Any, path: Path) -> bool:
    if (here := _describe(parameter)) is None:
        return True
    if there is None and isinstance(nodes, dict):
        for key in _ELEMENTWISE.intersection(nodes):
            if (stored := plan.decoder.stored(nodes[key])) and stored.shape != tuple(parameter.shape):
                there = dtypes.describe(stored.dtype, stored.shape)
    if there in (None, here):
        return True
    plan.mismatch(path, f"its parameter is {here} here, {there} in the checkpoint")
    return False


def _live_state(plan: Plan, optimizer: Any, parameter: Any, nodes: dict[Any, Node]) -> dict[Any, Any]:
    """Return a parameter's live state. What is missing is made with its device and strides, as a step would."""
    state = dict(optimizer.state.get(parameter, {}))
    if not loaded_torch().nn.parameter.is_lazy(parameter):
        for key, node in nodes.items():
            stored = plan.decoder.stored(node)
            if key in state or not parameter.ndim or not stored or stored.shape != tuple(parameter.shape):
                continue
            if isinstance(stored.adapter, TorchTensors):
                state[key] = loaded_torch().empty_like(parameter, dtype=dtypes.decode_torch(stored.dtype))
    return state


def _describe(parameter: Any) -> str | None:
    """Return a parameter's dtype and shape as text, or None if it is lazy and has no shape yet."""
    lazy = loaded_torch().nn.parameter.is_lazy(parameter)
    return None if lazy else dtypes.describe(dtypes.torch_name(parameter.dtype), parameter.shape)


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _default_rate(optimizer: Any) -> float | None:
    return _rate(getattr(optimizer, "defaults", {}).get("lr"))


def _rate(value: Any) -> float | None:
    return float(value) if hasattr(value, "__float__") else None


def _rates(optimizer: Any) -> _Rates:
    return [(_rate(group.get("lr")), _rate(group.get("initial_lr"))) for group in optimizer.param_groups]


def _overridden_rates(optimizer: Any, before: _Rates, stored_default: float | None) -> Iterator[str]:
    """Describe the rates that the user changed and the checkpoint put back. A schedule's progress is no change."""
    default = _default_rate(optimizer)
    for (asked, asked_initial), (now, initial) in zip(before, _rates(optimizer), strict=False):
        if asked_initial is not None and initial is not None:
            asked, changed = asked_initial, asked_initial != initial
        elif stored_default is None:
            initial = now if initial is None else initial
            changed = asked != initial
        else:
            initial, changed = stored_default, default != stored_default and asked != now
        if changed:
            yield (
                f"was given the learning rate {asked}, but the checkpoint's run began with {initial}. "
                f"The checkpoint's rate, {now}, is now in force; to change it, set it after resuming"
            )


def _undo_casts(optimizer: Any, loaded: list[tuple[Any, dict[Any, Any]]]) -> None:
    """Put back the state that `load_state_dict` cast to its parameter's dtype, since that cast can lose bits."""
    for parameter, entries in loaded:
        state = optimizer.state.get(parameter, {})
        for key, value in entries.items():
            now = state.get(key)
            if key != "step" and is_torch(value) and is_torch(now) and now.dtype != value.dtype:
                state[key] = value.to(now.device)
