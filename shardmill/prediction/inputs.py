"""Turns paths, bytes, PIL images and arrays into what `build` would store for them."""

import io
import os
from typing import Any

import numpy as np
from PIL import Image

from shardmill import storage
from shardmill.errors import Rejected, UsageError
from shardmill.images import image_files, pictures
from shardmill.images.decoding import Pixels
from shardmill.images.options import ImageOptions
from shardmill.images.pictures import Picture

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_KINDS = "Give a path, a file's bytes, a PIL image or a uint8 array, or a list of those."


def is_one_image(images: object) -> bool:
    """Tells one image from a list or a batch of them."""
    if isinstance(images, np.ndarray):
        return images.ndim != 4 and images.dtype.kind not in "OU"
    return isinstance(images, str | os.PathLike | bytes | bytearray | Image.Image) or not hasattr(images, "__iter__")


def picture_of(image: Any, options: ImageOptions) -> Picture:
    """Returns what `build` would store without a transform. It raises as `content_of` does."""
    return pictures.prepare(content_of(image), options)


def content_of(image: Any) -> bytes | Pixels:
    """Raises Rejected for an image that cannot be read, and UsageError for a value that is no image."""
    if isinstance(image, str | os.PathLike):
        path = storage.normalise(image)
        found = storage.at(path).stat(path)
        if not found:
            raise Rejected("there is no such file")
        image = image_files.read(path, found.size)
    elif isinstance(image, np.ndarray):
        image = _from_array(image)
    elif isinstance(image, Image.Image):
        image = _lossless_file(image)
    elif isinstance(image, bytes | bytearray):
        image = bytes(image)
    else:
        raise UsageError(f"A value of the type {type(image).__name__} is no image. {_KINDS}")
    return image


def _from_array(array: Any) -> Any:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise UsageError(
            f"An array of {array.dtype} with the shape {array.shape} is no image. Give uint8 values from 0 to 255, as "
            "height x width x channels, in grey, RGB or RGBA."
        )
    return _lossless_file(Image.fromarray(pixels)) if pixels.shape[2] == 4 else np.ascontiguousarray(pixels)


def _lossless_file(image: Image.Image) -> bytes:
    """Going through a file gives a PIL image the decoder's rules for orientation, transparency and bit depth."""
    file, orientation = io.BytesIO(), Image.Exif()
    try:
        orientation[274] = image.getexif().get(274, 1)
        image.save(file, "PNG" if image.mode in _PNG_MODES else "TIFF", exif=orientation, compress_level=0)
    except (OSError, ValueError) as error:
        raise Rejected(f"it is damaged, closed or in an unusual mode ({error})") from None
    return file.getvalue()
