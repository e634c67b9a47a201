"""Whether two near-duplicates are one image beyond doubt, so that dropping one loses nothing.

Perceptual hashes cannot tell: those of two different solar cells may differ in 2 bits, and those of a photo and its
half-size copy in 12. So this compares pixels. The limits lie between what saving a photo again changes, and the
smallest differences between distinct solar cells and digits.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.images import sketches
from shardmill.images.decoding import Pixels
from shardmill.images.options import ImageOptions
from shardmill.images.perceptual_hash import GREY
from shardmill.images.pictures import Picture

_SIDE = 64
AS_COMPARED = ImageOptions(size=str(_SIDE), fit="stretch", channels=3, encoding="raw")
_MOST_OVERALL = 0.05  # The typical difference, as a share of the image's own contrast.
_MOST_IN_ONE_SPOT = 8  # Grey levels.
_MOST_IN_COLOUR = 12

Values = NDArray[np.float32]

_DETAIL_SIDE = 160
WITH_DETAIL = ImageOptions(size=str(_DETAIL_SIDE), fit="stretch", channels=1, encoding="raw")
_LEAST_AGREEMENT_IN_DETAIL = 0.85, 0.9  # The correlation, and the share of places where it is high.


class Outline(NamedTuple):
    """What `are_same` needs of an image."""

    pixels: Pixels
    shorter_side: int  # Of the original.

    @classmethod
    def of(cls, picture: Picture) -> "Outline":
        """Takes an image that was prepared AS_COMPARED."""
        return cls(picture.pixels(), min(picture.geometry.original_size))


class Detail(NamedTuple):
    """What `are_altered_copies` needs of an image."""

    sketch: np.void
    grey: NDArray[np.uint8]

    @classmethod
    def of(cls, picture: Picture) -> "Detail":
        """Takes an image that was prepared WITH_DETAIL."""
        return cls(sketches.sketch(sketches.shrunk_grey(picture)), sketches.shrunk_grey(picture, _DETAIL_SIDE**2))


def are_altered_copies(one: Detail, other: Detail) -> bool:
    """Whether one image is a cropped, tilted or shifted copy of the other. Look-alikes differ in their grain."""
    if not (found := sketches.alignment(one.sketch, other.sketch)):
        return False
    transform = (_to_detail(other) @ np.vstack([found.transform, [0, 0, 1]]) @ np.linalg.inv(_to_detail(one)))[:2]
    first, second = (sketches.edges(picture.grey.astype(np.float32)) for picture in (one, other))
    agreement = sketches.agreement(first, second, transform, faintest=0.5)
    return bool(np.greater(agreement, _LEAST_AGREEMENT_IN_DETAIL).all())


def _to_detail(picture: Detail) -> NDArray[np.float64]:
    """Returns the matrix that takes the middle of a pixel of the sketch to its place in the larger image."""
    down, across = np.divide(picture.grey.shape, picture.sketch["shape"])
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])


def are_same(one: Outline, other: Outline) -> bool:
    """Whether two images are one. A copy may be smaller, saved again, grey, mirrored or turned."""
    # A thumbnail has lost the fine detail, so it is compared more coarsely.
    shortest = min(one.shorter_side, other.shorter_side)
    side = _SIDE if shortest >= 2 * _SIDE else _SIDE // 2 if shortest >= _SIDE else _SIDE // 4
    first, second = (_shrunk(picture.pixels.astype(np.float32), side) for picture in (one, other))
    poses = (np.rot90(pose, turns) for pose in (second, second.transpose(1, 0, 2)) for turns in range(4))
    return any(_agree(first, pose) for pose in poses)


def _agree(first: Values, second: Values) -> bool:
    difference = (first - second) @ GREY
    if np.sqrt(np.mean(difference**2)) > _MOST_OVERALL * np.std(first @ GREY):
        return False
    if np.abs(_shrunk(difference, len(first) // 2)).max() > _MOST_IN_ONE_SPOT:
        return False
    is_grey = any(np.ptp(pixels, axis=2).max() <= 1 for pixels in (first, second))
    return is_grey or np.abs(_shrunk(first - second, 8)).max() <= _MOST_IN_COLOUR


def _shrunk(values: Values, side: int) -> Values:
    block = len(values) // side
    return values.reshape(side, block, side, block, -1).mean(axis=(1, 3))
