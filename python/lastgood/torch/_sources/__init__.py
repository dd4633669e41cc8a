"""The three kinds of data that a `Loader` goes through: by index, by a sampler, and as a stream."""

from .base import BatchInfo, Settings, Source
from .indexed import Indexed
from .sampled import Sampled
from .streamed import Streamed

__all__ = ["BatchInfo", "Indexed", "Sampled", "Settings", "Source", "Streamed"]
