"""A Lightning `Trainer` that commits to a run, logs to it and resumes by itself."""

from .. import _public
from ._attach import attach
from ._callback import RunCallback

__all__ = ["RunCallback", "attach"]
_public.publish(__name__, map(globals().get, __all__))
