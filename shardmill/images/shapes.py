"""The one shape in which a dataset's images are batched."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from shardmill.options import width_and_height

LARGEST_DEFAULT_SIDE = 224


class Shape(NamedTuple):
    """The shape of one image."""

    height: int
    width: int
    channels: int


def for_batches(shape_range: Mapping[str, list[int]], image_size: str | None, largest: int) -> Shape:
    """Returns the stored size if it is uniform and no side is over `largest`, or else a square of at most that."""
    least, (height, width, channels) = shape_range["min"], shape_range["max"]
    if image_size:
        width, height = width_and_height(image_size)
    elif least[:2] != [height, width] or max(height, width) > largest:
        height = width = min(largest, max(height, width))
    return Shape(height, width, channels)


def for_training(shape_range: Mapping[str, list[int]], image_size: str | None) -> Shape:
    """Returns `for_batches`, except that images which all have one size keep their proportions."""
    square, stored = for_batches(shape_range, image_size, LARGEST_DEFAULT_SIDE), Shape(*shape_range["max"])
    is_uniform = shape_range["min"][:2] == shape_range["max"][:2]
    return scaled(stored, min(LARGEST_DEFAULT_SIDE, mean_side(stored))) if is_uniform and not image_size else square


def mean_side(shape: Shape) -> float:
    """Returns the side of a square of the same area."""
    return math.sqrt(shape.height * shape.width)


def scaled(shape: Shape, side: float) -> Shape:
    """Returns a shape of these proportions, with about the area of a square of this side."""
    height, width = (max(1, round(own * side / mean_side(shape))) for own in shape[:2])
    return Shape(height, width, shape.channels)
