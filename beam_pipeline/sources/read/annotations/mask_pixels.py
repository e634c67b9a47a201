"""Opens the file of a mask. Its pixels are numbers or colours, which `mask_coding.py` turns into classes."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from shardmill.errors import Rejected
from shardmill.images import decoding
from shardmill.targets.decoding import IGNORE
from shardmill.targets.mask import Ids

VOID = 0xE0E0C0  # The colour that Pascal VOC gives to pixels that are to be ignored.


def read(data: bytes, colours: Mapping[int, int] | None = None) -> tuple[Ids, bool]:
    """Returns a mask's grey levels or palette indices, or else its RGB colours, and whether its file is lossy.

    With a table of `colours` it always gives colours. Raises Rejected.
    """
    in_colour = bool(colours)
    with _opened(data) as file:
        image = ImageOps.exif_transpose(file)
        if _is_deep(image):
            return _from_deep(np.asarray(image)), False
        palette = image.getpalette() or []
        if colours and len(palette) == 768 and int.from_bytes(bytes(palette[-3:])) not in colours:
            image.putpalette([*palette[:-3], *VOID.to_bytes(3)])  # Index 255 is to be ignored, whatever its colour.
        is_indexed = image.mode == "P" and not in_colour and not _is_black_and_white(image)
        pixels = np.asarray(image if is_indexed or image.mode == "L" and not in_colour else _opaque(image))
    is_lossy = data.startswith(decoding.JPEG_START)
    is_grey = pixels.ndim == 3 and not in_colour and np.ptp(pixels, axis=2).max() <= (32 if is_lossy else 0)
    return np.ascontiguousarray(pixels[..., 0]) if is_grey else pixels, is_lossy


def nonzero(data: bytes) -> Any:
    """Returns where a mask is not black, whatever its values or colours. Raises Rejected."""
    with _opened(data) as file:
        if _is_deep(file):  # It may number over 255 objects.
            return np.asarray(ImageOps.exif_transpose(file)) != 0
    pixels, is_lossy = read(data)
    return np.atleast_3d(pixels).max(axis=2) > (127 if is_lossy else 0)


def are_flat(pixels: Ids) -> Any:
    """Returns, for each pixel past the first row and column, whether it equals those above it and to its left."""
    cells = np.atleast_3d(pixels)
    inner = cells[1:, 1:]
    return ((inner == cells[:-1, 1:]) & (inner == cells[1:, :-1]) & (inner == cells[:-1, :-1])).all(axis=2)


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        with decoding.opened(data) as file:
            decoding.check_size(*file.size)
            yield file
    except Rejected as reason:
        raise Rejected(f"its mask cannot be read: {reason}") from None


def _is_deep(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def _from_deep(values: Any) -> Ids:
    ids = np.where(values == 65535, IGNORE, values)
    if not np.array_equal(ids, ids.astype(np.uint8)):
        raise Rejected(f"its values reach {values.max():g}, and a mask holds at most 255 classes, as whole numbers")
    return ids.astype(np.uint8)


def _is_black_and_white(image: Image.Image) -> bool:
    """Whether a palette holds nothing else. An optimiser may have put white first."""
    return set(map(tuple, np.reshape(image.getpalette() or [], (-1, 3)).tolist())) <= {(0, 0, 0), (255, 255, 255)}


def _opaque(image: Image.Image) -> Image.Image:
    """Returns RGB. What is transparent is black, and a shape that is drawn in the opacity alone is white."""
    if image.mode not in ("RGBA", "LA"):
        return image.convert("RGB")
    opacity, colour = image.getchannel("A"), image.convert("RGB")
    if opacity.getextrema()[0] != 255 and colour.getcolors(1):
        return opacity.convert("RGB")
    return Image.composite(colour, Image.new("RGB", image.size), opacity)
