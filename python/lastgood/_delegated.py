"""The imports and exports that the command leaves to Python, since they need PyTorch or a model's config."""

import json
import sys
import warnings

from ._errors import Error
from ._open import open


def main(request: str) -> int:
    given = json.loads(request)
    action, path, file, as_json = (given.pop(name) for name in ("action", "run", "file", "json"))
    options = {name: value for name, value in given.items() if value is not None}
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    try:
        with open(path, readonly=action == "export") as run:
            (run.export if action == "export" else run.import_file)(file, **options)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(json.dumps({"content": "tensors", "files": [file]}) if as_json else f"{action.title()}ed {file!r}.")
    return 0
