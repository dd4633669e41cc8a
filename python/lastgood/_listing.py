"""`lastgood.runs`, which lists runs for a notebook or a script."""

import json
import os
from collections.abc import Iterator
from typing import Any

from . import _native, _state
from ._arguments import path_of
from ._errors import warn


def runs(folder: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Return a flat dict for each run under a folder or a URL, ready for `pandas.DataFrame`.

    It has the keys of `lastgood ls --json`, such as `path`, `status` and `step`. The config's values are under
    `config/lr`, and a scalar's under `last/loss`, `min/loss` and `max/loss`. A damaged run has an `error`.
    """
    found, warnings = _native.runs(path_of(folder, "a folder of runs"))
    warn(warnings)
    rows = []
    for facts, config, scalars in found:
        rows.append(json.loads(facts) | dict(_flat("config", _state.decode_config(config)) if config else ()))
        for name, last, low, high in scalars:
            rows[-1] |= {f"last/{name}": last, f"min/{name}": low, f"max/{name}": high}
    return rows


def _flat(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flat(f"{name}/{key}", item)
    else:
        yield name, value
