"""The turn, scale, crop and padding that preparing an image applies, so that its annotations can follow."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import Rejected

Size = tuple[int, int]  # Width and height.
_FLIP_ROWS, _FLIP_COLUMNS = (3, 4, 7, 8), (2, 3, 6, 7)  # Orientations. Those above 4 are transposed first.


class Geometry(NamedTuple):
    """The file's pixels are turned upright by `orientation`, and then fitted from `original_size` to `size`."""

    orientation: int  # As EXIF numbers it, from 1 to 8.
    original_size: Size  # Once upright.
    size: Size
    fit: str  # crop, pad or stretch

    @property
    def placement(self) -> tuple[float, float, float, float]:
        """The left, top, width and height of the whole original within the stored image, in its pixels.

        Padding leaves it smaller than the stored image, and a crop makes it reach past two of the edges.
        """
        (own_width, own_height), (width, height) = self.original_size, self.size
        if self.fit == "pad":
            scale = min(width / own_width, height / own_height)
            inner_width, inner_height = max(1, round(own_width * scale)), max(1, round(own_height * scale))
            return (width - inner_width) // 2, (height - inner_height) // 2, inner_width, inner_height
        if self.fit == "crop":
            scale = max(width / own_width, height / own_height)
            return (
                (width - own_width * scale) / 2,
                (height - own_height * scale) / 2,
                own_width * scale,
                own_height * scale,
            )
        return 0, 0, width, height

    @property
    def region(self) -> "Region":
        """The `placement` in shares of the stored image."""
        (left, top, across, down), (width, height) = self.placement, self.size
        return Region(left / width, top / height, across / width, down / height, self.original_size)

    def needs_turning(self, drawn_on: Size) -> bool:
        """Whether an annotation of this size was drawn on the file's pixels before they were turned upright.

        Raises Rejected if it fits neither way.
        """
        if drawn_on != self.original_size and (self.orientation <= 4 or drawn_on[::-1] != self.original_size):
            sizes = ("x".join(map(str, size)) for size in (drawn_on, self.original_size))
            raise Rejected("its annotation is for {} pixels, and the image has {}".format(*sizes))
        return drawn_on != self.original_size

    def turned_box(self, left: float, top: float, right: float, bottom: float) -> tuple[float, float, float, float]:
        """Applies the orientation to a box whose edges are shares of the image."""
        if self.orientation > 4:
            left, top, right, bottom = top, left, bottom, right
        if self.orientation in _FLIP_ROWS:
            top, bottom = 1 - bottom, 1 - top
        if self.orientation in _FLIP_COLUMNS:
            left, right = 1 - right, 1 - left
        return left, top, right, bottom


class Region(NamedTuple):
    """Where a whole image of `size` pixels lies within another, in shares of that other."""

    left: float
    top: float
    width: float
    height: float
    size: Size

    def inside(self, outer: "Region") -> "Region":
        """Returns where the image lies once the other has itself been placed at `outer`."""
        left, top = outer.left + self.left * outer.width, outer.top + self.top * outer.height
        return Region(left, top, self.width * outer.width, self.height * outer.height, self.size)

    def to_pixels(self, corners: NDArray[Any]) -> NDArray[Any]:
        """Takes rows of xmin, ymin, xmax and ymax in shares of the other image. Returns them in its own pixels."""
        shares = (corners - np.array([self.left, self.top] * 2)) / np.array([self.width, self.height] * 2)
        return shares.clip(0, 1) * np.array(self.size * 2)


def turn_upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Applies an EXIF orientation to an array whose first two axes are rows and columns."""
    if orientation == 1:
        return pixels
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in _FLIP_ROWS else 1
    columns = -1 if orientation in _FLIP_COLUMNS else 1
    return np.ascontiguousarray(pixels[::rows, ::columns])
