"""Whether two near-duplicates are one picture beyond doubt, so that dropping one loses nothing.

Perceptual hashes cannot tell: those of two different solar cells may differ in 2 bits, and those of a photo and its
half-size copy in 12. So this compares pixels. The limits lie between what saving a photo again changes, and the
smallest differences between distinct solar cells and digits.
"""

import numpy as np
from numpy.typing import NDArray

from shardmill.images.options import ImageOptions
from shardmill.images.perceptual_hash import GREY
from shardmill.images.pictures import Picture

_SIDE = 64
AS_COMPARED = ImageOptions(size=str(_SIDE), fit="stretch", channels=3, encoding="raw")
_MOST_OVERALL = 0.05  # The typical difference, as a share of the picture's own contrast.
_MOST_IN_ONE_SPOT = 8  # Grey levels.
_MOST_IN_COLOUR = 12

Values = NDArray[np.float32]


def are_same(one: Picture, other: Picture) -> bool:
    """Whether two pictures, both prepared AS_COMPARED, are one.

    A copy may be smaller, saved again, grey, mirrored or turned.
    """
    # A thumbnail has lost the fine detail, so it is compared more coarsely.
    shortest = min(*one.geometry.original_size, *other.geometry.original_size)
    side = _SIDE if shortest >= 2 * _SIDE else _SIDE // 2 if shortest >= _SIDE else _SIDE // 4
    first, second = (_shrunk(picture.pixels().astype(np.float32), side) for picture in (one, other))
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
