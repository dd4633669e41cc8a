"""Restores a state in place: it plans and checks everything, reads the tensors, and then assigns the values."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from .. import _native
from .._errors import DamageError, Error, MismatchError, UsageError
from . import collector
from .decode import Decoder, decoding, top_level
from .memory import Reads
from .nodes import Path, where
from .objects.generators import set_global
from .plan import Plan, has_tensors

_device = ContextVar("device", default="cuda")
_MOST_LISTED = 20
_ADVICE = "\nPass strict=False to restore what fits."


def restore(
    checkpoint: _native.Checkpoint, state: MutableMapping[Any, Any], *, strict: bool, generators: bool
) -> list[str]:
    """Restore a checkpoint into `state`, and return warnings.

    Without `generators`, the global generators stay as they are and `state` may lack keys.
    """
    plan, values, global_states = _plan(checkpoint, state, generators, {})
    if strict and plan.problems:
        # With no weight restored, a lenient resume would go on at a late step with a new model.
        helps = plan.has_weights or (values and not plan.unfit and (plan.fitted or not has_tensors(dict(state))))
        unfit = f"\nThe checkpoint fits none of the tensors of {_names(plan.unfit)}." if plan.unfit else ""
        raise MismatchError(
            f"the checkpoint of step {checkpoint.step} does not fit the state, so nothing was restored:"
            f"{_listing(plan.problems)}{unfit}{_ADVICE if helps else ''}"
        )
    if plan.wanted:
        reads = Reads()
        with decoding(checkpoint):
            makers = {path: read(reads) for path, read in plan.wanted.items()}
            reads.run()
            replacements = {path: make() for path, make in makers.items()}
        plan, values, global_states = _plan(checkpoint, state, generators, replacements)
    plan.decoder.reads.run()
    for path, action in plan.actions:
        try:
            action()
        except DamageError:
            raise
        except Exception as error:
            raise (type(error) if isinstance(error, Error) else UsageError)(
                f"restoring {where(path)} from step {checkpoint.step} failed, and the state is "
                f"partly restored: {type(error).__name__}: {error}"
            ) from error
    for key, value in values.items():
        if state[key] is not value:
            state[key] = value
    if global_states:
        set_global(global_states)
    if plan.problems:
        unfit = f"none of the tensors of {_names(plan.unfit)} were restored; " if plan.unfit else ""
        plan.warnings.insert(
            0, f"{unfit}step {checkpoint.step} was restored in part. Skipped:{_listing(plan.problems)}"
        )
    return plan.warnings + sorted(plan.decoder.simplified)


@collector.paused()
def _plan(
    checkpoint: _native.Checkpoint, state: Mapping[Any, Any], generators: bool, replacements: Mapping[Path, Any]
) -> tuple[Plan, dict[Any, Any], Any]:
    """Return the plan, the state's new values, and the states of the global generators."""
    decoder = Decoder(checkpoint, device=_device.get())
    plan = Plan(decoder, replacements)
    with decoding(checkpoint):
        nodes, global_node = top_level(checkpoint, decoder)
        if not generators:
            nodes = {key: node for key, node in nodes.items() if key in state}
        values = plan.entries(state, nodes, ())
        return plan, values, decoder.value(global_node) if generators and checkpoint.is_own else None


@contextmanager
def on_host() -> Iterator[None]:
    """Make a restore leave the tensors that it creates on the CPU, though they came from a GPU."""
    token = _device.set("cpu")
    try:
        yield
    finally:
        _device.reset(token)


@contextmanager
def advising(advice: str) -> Iterator[None]:
    """Replace the advice in a `MismatchError`, for a restore to which the user cannot pass `strict`."""
    try:
        yield
    except MismatchError as error:
        error.args = (f"{str(error).replace(_ADVICE, '')}\n{advice}",)
        raise


def _names(paths: list[Path]) -> str:
    more = f" or {len(paths) - _MOST_LISTED} more" if len(paths) > _MOST_LISTED else ""
    return " or ".join(map(where, paths[:_MOST_LISTED])) + more


def _listing(problems: list[str]) -> str:
    more = [f"and {len(problems) - _MOST_LISTED} more"] if len(problems) > _MOST_LISTED else []
    return "".join(f"\n  {line}" for line in problems[:_MOST_LISTED] + more)
