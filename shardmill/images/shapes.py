"""The one shape in which a dataset's images are batched."""

from collections.abc import Mapping
from typing import NamedTuple

from shardmill.options import width_and_height

LARGEST_DEFAULT_SIDE = 224


class Shape(NamedTuple):
    """The shape of one image."""

    height: int
    width: int
    channels: int


def for_batches(shape_range: Mapping[str, list[int]], image_size: str | None) -> Shape:
    """Returns the stored size if it is uniform and at most 224, or else a square of at most 224."""
    least, (height, width, channels) = shape_range["min"], shape_range["max"]
    if image_size:
        width, height = width_and_height(image_size)
    elif least[:2] != [height, width] or max(height, width) > LARGEST_DEFAULT_SIDE:
        height = width = min(LARGEST_DEFAULT_SIDE, max(height, width))
    return Shape(height, width, channels)
