"""Finds or imports optional packages, and says what to do if one is missing or its version does not fit."""

import importlib
import operator
import re
import sys
from collections.abc import Iterable
from typing import Any

from ._errors import DependencyError, warn

_PIP_NAMES = {"PIL": "pillow", "orbax.checkpoint": "orbax-checkpoint"}


def require(module: str, purpose: str, *, least: str = "0.0") -> Any:
    """Import `module`, whose package must be installed and at least at the release `least`."""
    package = module if module in _PIP_NAMES else module.partition(".")[0]
    try:
        version = importlib.import_module(package).__version__
    except ModuleNotFoundError as error:
        if not f"{package}.".startswith(f"{error.name}."):
            raise
        name = _PIP_NAMES.get(package, package)
        raise DependencyError(f"{purpose} needs {name}, which is not installed; run: pip install {name}") from None
    if _release(version) < _release(least):
        raise DependencyError(
            f"{purpose} needs {package} {least} or later, and this is {version}; run: pip install '{package}>={least}'"
        )
    return importlib.import_module(module)


def loaded_torch() -> Any:
    """Return torch, or None if nothing has imported it."""
    return sys.modules.get("torch")


def loaded_jax() -> Any:
    """Return JAX, or None if nothing has imported it."""
    return sys.modules.get("jax")


def is_jax(value: object) -> bool:
    """Return whether `value` is one of JAX's arrays, concrete or abstract, without importing JAX."""
    jax = loaded_jax()
    return jax is not None and isinstance(value, (jax.Array, jax.ShapeDtypeStruct))


def is_torch(value: object, kind: str = "Tensor") -> bool:
    """Return whether `value` is an instance of the torch class `kind`, such as "nn.Module", without importing torch."""
    torch = loaded_torch()
    return torch is not None and isinstance(value, operator.attrgetter(kind)(torch))


def check_hooks(package: str, releases: tuple[str, str], hooks: Iterable[str]) -> None:
    """Check that a framework has the private methods that lastgood overrides, each given as `module:Class.method`.

    An override whose method is gone would never be called, and the job would train without checkpoints.
    `releases` are the oldest and the newest that are tested.
    """
    (least, tested), purpose = releases, f"lastgood.{package.removeprefix('pytorch_')}"
    version = require(package, purpose, least=least).__version__
    advice = f"upgrade lastgood, or run: pip install '{package}=={tested}.*'"
    if lost := [hook for hook in hooks if not _exists(hook)]:
        raise DependencyError(f"{purpose} needs {lost[0]}, which {package} {version} lacks; {advice}")
    if _release(version) > _release(tested):
        untested = f"{purpose} is tested with {package} {tested}, and this is {version}"
        warn([f"{untested}. Check that a killed job resumes to the same bits; if not, {advice}"])


def _exists(hook: str) -> bool:
    module, _, path = hook.partition(":")
    owner, _, method = path.partition(".")
    try:
        return hasattr(getattr(importlib.import_module(module), owner), method)
    except (AttributeError, ImportError):
        return False


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
