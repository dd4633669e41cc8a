"""Turns tensors, arrays, PIL images and figures into pixels."""

import io
import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._errors import UnsupportedValueError
from .._frameworks import is_torch, require
from .base import Media, Stored, check_size, numbers, text_of

_CHANNELS = 1, 3, 4
_GRID_COLUMNS = 8
Pixels = NDArray[np.uint8]


class Image(Media):
    """An image for `run.log`: a tensor, an array, a PIL image or a matplotlib figure. A batch or a list becomes a grid.

    Floats from 0 to 1 and integers from 0 to 255 go from black to white. Any other range is stretched to that.

    Args:
        layout: the order of the axes, such as `"CHW"` or `"NHWC"`, if their sizes do not tell.
    """

    def __init__(self, data: Any, *, caption: str | None = None, layout: str | None = None) -> None:
        parts = data if isinstance(data, list | tuple) and all(map(_is_whole_image, data)) and data else [data]
        if caption is None:
            caption = "; ".join(it.caption for it in parts if isinstance(it, Image) and it.caption)
        pixels = _grid([tile for part in parts for tile in _tiles(part, layout)])
        self._stored = Stored("image/png", text_of(caption), pixels.tobytes(), pixels.shape)

    @property
    def caption(self) -> str:
        """Its caption, which may be empty."""
        return self._stored.caption

    def to_numpy(self) -> Pixels:
        """Return its bytes, height by width by channels. An imported JPEG or GIF needs Pillow."""
        media_type, _, data, shape = self._stored
        if shape is None and media_type != "image/png":
            return _tiles(require("PIL.Image", f"reading an {media_type}").open(io.BytesIO(data)), None)[0]
        size, pixels = (shape, data) if shape else _native.Media.pixels(data)
        return np.frombuffer(pixels, np.uint8).reshape(size).copy()


def is_picture(value: object) -> bool:
    """Return whether it is a PIL image or a matplotlib figure, without importing either."""
    kinds = ("PIL.Image", "Image"), ("matplotlib.figure", "Figure")
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for module, name in kinds)


def _is_whole_image(value: Any) -> bool:
    return isinstance(value, Image) or is_picture(value) or getattr(value, "ndim", 0) >= 2


def _tiles(data: Any, layout: str | None) -> list[Pixels]:
    if isinstance(data, Image):
        return [data.to_numpy()]
    if is_picture(data):
        data, layout = _drawn(data), None
    array = numbers(data, "an image", _native.Media.MAX_BYTES)
    axes = _layout(array.shape, is_torch(data)) if layout is None else str(layout).upper()
    if len(axes) != array.ndim or sorted(axes) != sorted({"H", "W", *set(axes) & set("NC")}):
        raise UnsupportedValueError(
            f"an image of the shape {array.shape} cannot have the layout {axes!r}; it needs the axes H and W, "
            "and may have C and N"
        )
    missing = [axis for axis in "NC" if axis not in axes]
    array, axes = array.reshape(*array.shape, *(1 for _ in missing)), axes + "".join(missing)
    if (channels := array.shape[axes.index("C")]) not in _CHANNELS:
        raise UnsupportedValueError(f"an image has 1, 3 or 4 channels, and this one of {array.shape} has {channels}")
    return list(_as_bytes(array).transpose([axes.index(axis) for axis in "NHWC"]))


def _drawn(picture: Any) -> Any:
    if hasattr(picture, "savefig"):
        picture.savefig(png := io.BytesIO(), format="png")
        shape, pixels = _native.Media.pixels(png.getvalue())
        return np.frombuffer(pixels, np.uint8).reshape(shape)
    if picture.mode in ("1", "L", "RGB", "RGBA", "F") or picture.mode.startswith("I"):
        return np.asarray(picture)
    return np.asarray(picture.convert("RGBA" if "A" in picture.mode or "transparency" in picture.info else "RGB"))


def _layout(shape: tuple[int, ...], is_tensor: bool) -> str:
    """PyTorch puts the channels first, and the others put them last."""
    if len(shape) not in (3, 4):
        return "HW"
    fitting = [axes for axes, at in (("HWC", -1), ("CHW", -3)) if shape[at] in _CHANNELS]
    if not fitting:
        return "NHW" if len(shape) == 3 else "NCHW"
    return "N" * (len(shape) - 3) + fitting[-1 if is_tensor else 0]


def _as_bytes(array: NDArray[Any]) -> Pixels:
    if array.dtype == np.uint8:
        return array
    low, high = float(array.min()), float(array.max())
    if not math.isfinite(high - low):
        finite = array[np.isfinite(array)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
        array = np.nan_to_num(array, nan=low, posinf=high, neginf=low)
    white = 255 if array.dtype.kind in "iu" else 1
    low, high = (0, white) if low >= 0 and high <= white else (low, high)
    scaled = (array - low if low else array) * (255 / (high - low) if high > low else 0.0)
    scaled += 0.5
    return np.asarray(scaled, np.uint8)


def _grid(tiles: list[Pixels]) -> Pixels:
    if len(tiles) == 1:
        return tiles[0]
    height, width, channels = (max(sizes) for sizes in zip(*(tile.shape for tile in tiles), strict=True))
    columns = min(len(tiles), _GRID_COLUMNS)
    shape = -(-len(tiles) // columns) * height, columns * width, channels
    check_size(math.prod(shape), "a grid of images")
    grid = np.zeros(shape, np.uint8)
    grid[..., 3:] = 255
    for index, tile in enumerate(tiles):
        top, left = index // columns * height, index % columns * width
        grid[top : top + len(tile), left : left + tile.shape[1], : max(tile.shape[2], 3)] = tile
    return grid
