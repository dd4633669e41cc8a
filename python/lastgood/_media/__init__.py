"""The values other than numbers that a run can log."""

from .image import Image
from .kinds import Audio, Histogram, Table
from .stored import as_media, read

__all__ = ["Audio", "Histogram", "Image", "Table", "as_media", "read"]
