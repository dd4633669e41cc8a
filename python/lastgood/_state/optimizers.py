"""What an optimizer's state dict does not say about it, and the checks that `load_state_dict` leaves out."""

from collections.abc import Iterator
from typing import Any

from . import kinds
from .kinds import Node

# Other entries may be factored or flattened, so their shapes say nothing about the parameter's.
ELEMENTWISE = frozenset(
    ("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "momentum_buffer", "square_avg", "acc_delta", "sum")
)


def describe(dtype: str, shape: Any) -> str:
    return f"{dtype} {list(shape)}"


def parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def outline(optimizer: Any) -> Node:
    """Return the rate that the optimizer was made with, and each parameter's dtype and shape."""
    shapes = [
        None if kinds.loaded_torch().nn.parameter.is_lazy(p) else describe(kinds.dtype_name(p), p.shape)
        for p in parameters(optimizer)
    ]
    return [rate(getattr(optimizer, "defaults", {}).get("lr")), shapes]


def rate(value: Any) -> float | None:
    return float(value) if hasattr(value, "__float__") else None


def rates(optimizer: Any) -> list[tuple[float | None, float | None]]:
    return [(rate(group.get("lr")), rate(group.get("initial_lr"))) for group in optimizer.param_groups]


def overridden_rates(
    optimizer: Any, before: list[tuple[float | None, float | None]], stored_default: float | None
) -> Iterator[str]:
    """Describe the rates that the user changed and the checkpoint put back. A schedule's progress is no change."""
    default = rate(getattr(optimizer, "defaults", {}).get("lr"))
    for (asked, asked_initial), (now, initial) in zip(before, rates(optimizer), strict=False):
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


def undo_casts(optimizer: Any, loaded: list[tuple[Any, dict[Any, Any]]]) -> None:
    """`load_state_dict` casts state to its parameter's dtype, which loses the bits of wider state."""
    for parameter, entries in loaded:
        state = optimizer.state.get(parameter, {})
        for key, value in entries.items():
            now = state.get(key)
            if key != "step" and kinds.is_torch(value) and kinds.is_torch(now) and now.dtype != value.dtype:
                state[key] = value.to(now.device)
