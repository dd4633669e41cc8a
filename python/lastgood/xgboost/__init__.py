"""XGBoost on stored data sets, in external memory and with exact resumes."""

from .. import _frameworks, _public

_frameworks.require("xgboost", __name__, least="3.0")

from ._iter import DataIter  # noqa: E402
from ._train import load, train  # noqa: E402

__all__ = ["DataIter", "load", "train"]
_public.publish(__name__, map(globals().get, __all__))
