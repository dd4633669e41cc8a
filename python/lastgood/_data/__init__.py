"""Sparse data sets. SciPy is imported when a sparse matrix is first needed."""

from .batches import Batches
from .dataset import Dataset
from .rows import Rows
from .run import Datasets

__all__ = ["Batches", "Dataset", "Datasets", "Rows"]
