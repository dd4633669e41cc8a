"""Media on their way into a run, and out of it."""

from .._errors import UnsupportedValueError
from .base import Media, Stored, text_of
from .image import Image, is_picture
from .kinds import HISTOGRAM, TABLE, Audio, Histogram, Table

_TEXT = "text/plain"
_KINDS: dict[str, type[Media]] = {"image": Image, "audio": Audio, HISTOGRAM: Histogram, TABLE: Table}


def as_media(value: object) -> Stored | None:
    """Return a value that was given to `log` as the run takes it, or None if it can only be a number."""
    if isinstance(value, str):
        return Stored(_TEXT, "", text_of(value).encode())
    if isinstance(value, Media):
        return value._stored
    parts = value if isinstance(value, list | tuple) and value else [value]
    return Image(value)._stored if all(isinstance(it, Image) or is_picture(it) for it in parts) else None


def read(name: str, stored: Stored) -> str | Media:
    if stored.media_type == _TEXT:
        return stored.data.decode(errors="replace")
    if not (kind := _KINDS.get(stored.media_type) or _KINDS.get(stored.media_type.partition("/")[0])):
        raise UnsupportedValueError(f"{name!r} is of the kind {stored.media_type}, which needs a newer lastgood")
    value = object.__new__(kind)
    value._stored = stored
    return value
