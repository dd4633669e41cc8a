"""XGBoost on stored data sets, in external memory and with exact resumes."""

from ._iter import DataIter
from ._train import load, train

__all__ = ["DataIter", "load", "train"]
