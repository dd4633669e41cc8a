"""The facts about a process that may explain why a resume does not repeat."""

import contextlib
import functools
import importlib.metadata
import os
import platform
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

_PACKAGES = (
    "lastgood numpy torch jax flax optax transformers accelerate datasets peft trl lightning pytorch-lightning xgboost"
)
_MASK = "***"
_LONGEST_ARGUMENT = 1000
# The name of an option or a variable that holds a secret. `--max-tokens` and `--tokenizer` do not.
_SECRET = (
    r"[\w.-]{0,99}?(?:secret[\w-]*|passw(?:or)?d|credentials?|token|(?:api|access)key"
    r"|(?<![a-z])(?:auth|authorization|pass|pwd|sig|signature|key))"
)
_OPTION = re.compile(rf"-{_SECRET}", re.IGNORECASE)
_SECRETS = [
    re.compile(rf"""(?<![\w.-])({_SECRET}["']?\s*[=:]\s*["']?(?:bearer |basic )?)[^\s"'&,;]+""", re.IGNORECASE),
    re.compile(r"(://)[^/\s]+(?=@)"),
    re.compile(r"()\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[bp]-|AKIA|ASIA)(?=[\w-]*[A-Z\d])[\w-]{16,}"),
]


def environment() -> dict[str, Any]:
    return {"command": masked(sys.orig_argv), "host": platform.node(), "git": _git(), "packages": _packages()}


def masked(arguments: Iterable[str]) -> str:
    """Return a command line without the passwords, tokens and keys that can be told in it."""
    known = [it for name, it in os.environ.items() if len(it) >= 8 and name != "PWD" and _OPTION.fullmatch(f"-{name}")]
    words, is_secret = [], False
    for argument in arguments:
        word = functools.reduce(lambda text, secret: text.replace(secret, _MASK), known, argument)[:_LONGEST_ARGUMENT]
        for pattern in _SECRETS:
            word = pattern.sub(rf"\1{_MASK}", word)
        words.append(_MASK if is_secret and not argument.startswith("--") else word)
        is_secret = bool(_OPTION.fullmatch(argument))
    return shlex.join(words)


@functools.cache
def _git() -> dict[str, Any] | None:
    """That of the script's folder, or else of the working one. A file that git does not track is no change."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    status = "git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"
    for folder in dict.fromkeys([script and os.path.dirname(script), "."]):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            output = subprocess.run(status, cwd=folder or ".", capture_output=True, check=True, timeout=5).stdout
            lines = output.decode(errors="replace").splitlines()
            commit = next((line.split()[-1] for line in lines if line.startswith("# branch.oid")), None)
            return {"commit": commit, "dirty": any(not line.startswith("#") for line in lines)}
    return None


@functools.cache
def _packages() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES.split():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
