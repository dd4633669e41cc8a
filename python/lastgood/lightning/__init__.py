"""A Lightning `Trainer` that commits to a run, logs to it and resumes by itself."""

import lightning

from .._errors import UsageError

# An exact resume needs places in Lightning's loops that no public hook reaches.
if not lightning.__version__.startswith("2.6."):
    raise UsageError(f"lastgood.lightning needs Lightning 2.6, not {lightning.__version__}; install 'lightning==2.6.*'")

from ._attach import attach
from ._callback import RunCallback

__all__ = ["RunCallback", "attach"]
