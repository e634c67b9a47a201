"""What the generator knows about its pictures, whatever form they have on disk."""

import dataclasses
import functools
import hashlib
import io
import struct
from typing import NamedTuple

import numpy as np
from helpers import encoded, photo
from PIL import Image

SIDE, STRIPES = 32, 4
BOXES = [(8 * stripe + 1, 2 + stripe, 8 * stripe + 7, 24 + stripe) for stripe in range(STRIPES)]

# A class, some tags, or a number as text. For boxes and masks, the class in each stripe of the picture, or "".
Annotation = tuple[str, ...]


class Picture(NamedTuple):
    """The editions of one scene are near-duplicates, and the same beyond doubt."""

    scene: int
    is_jpeg: bool = False
    edition: int = 0

    @property
    def file(self):
        return _file(self)

    @property
    def pixels(self):
        return pixels_in(self.file).tobytes()

    @property
    def digest(self):
        """As docs/splits.md defines it."""
        content = self.file if self.is_jpeg else struct.pack("<3I", SIDE, SIDE, 3) + self.pixels
        return hashlib.sha256(content).hexdigest()


@functools.cache
def _file(picture):
    pixels = photo(picture.scene, SIDE, SIDE)
    pixels.reshape(-1, 3)[: picture.edition * 7 : 7] ^= 4
    return encoded(pixels, "JPEG", quality=100, subsampling=0) if picture.is_jpeg else encoded(pixels)


def pixels_in(file):
    return np.asarray(Image.open(io.BytesIO(file)))


@dataclasses.dataclass(eq=False)
class Item:
    """One file, row or sample of an input."""

    number: int  # Its name. No two items ever have the same.
    picture: Picture
    annotation: Annotation
    day: int  # The folder or the shard that it lies in, in the forms that have several.
    group: str = ""
    part: str = ""  # train or test, if the input has its own split.
    damage: str = ""  # image, annotation or missing
    is_fixed: bool = False  # Left alone, so that a fresh build can always tell how to read the input.

    @property
    def stem(self):
        return f"{self.group or 'IMG'}_{self.number}"

    @property
    def name(self):
        return self.stem + (".jpg" if self.picture.is_jpeg else ".png")

    @property
    def file(self):
        return self.picture.file[:60] if self.damage == "image" else self.picture.file


class ImageRule(NamedTuple):
    """A correction of one image. It drops the image if `new` is None."""

    place: tuple[str, str]  # The input, and the name within it.
    picture: Picture | None  # That of its digest.
    new: Annotation | None
    row: tuple[str, ...]


def random_annotation(target, classes, draw):
    if target == "number":
        return (str(draw.randrange(-40, 400) / 4),)
    if target == "class":
        return (draw.choice(classes),)
    if target == "tags":
        return tuple(sorted(draw.sample(classes, draw.randrange(3))))
    return tuple(draw.choices(classes + ["", ""] * (target == "boxes"), k=STRIPES))


def renamed(target, annotation, new_names):
    """Each name is replaced once, and "" drops it. Returns None if that drops the record."""
    names = tuple(new_names.get(name, name) for name in annotation)
    if target == "tags":
        return tuple(sorted(set(names) - {""}))
    return None if target == "class" and not names[0] else names
