"""Turns the outputs of a detector or a segmenter for one image into boxes or a mask. It needs only NumPy and Pillow."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shardmill.images.geometry import Region

Array = NDArray[Any]
IGNORE = 255  # In a mask.
LEAST_SCORE, MOST_CANDIDATES, MOST_OVERLAP, MOST_BOXES = 0.01, 3000, 0.5, 300
BOX_STEPS = [  # An export's JSON file states these, for programs that do not use Shardmill.
    "each cell of the output is a candidate: xmin, ymin, xmax and ymax as shares of the input, then each label's score",
    f"of the pairs of a candidate and a label that score at least {LEAST_SCORE}, take the best {MOST_CANDIDATES}",
    "undo the padding, the crop and the resizing, clip the corners to the image, and drop boxes with no area",
    f"from the highest score down, keep a box unless its IoU with a kept box of its label is above {MOST_OVERLAP}",
    "move each kept box to the mean of itself and the boxes that it suppressed, weighted by their squared scores",
    f"keep the best {MOST_BOXES} boxes, and of those the ones whose score is at least box_threshold",
]
MASK_STEPS = [
    "the output is a grid over the whole input, with a probability for each label in each cell",
    "give each cell whose centre lies in the padding the probabilities of the nearest cell on the image",
    "undo the padding and the resizing, enlarging each label's probabilities bilinearly to the image's pixels",
    f"give each pixel the id of its likeliest label, or {IGNORE} if a crop cut it off",
]


class Detections(NamedTuple):
    """Boxes in pixels, as rows of xmin, ymin, xmax and ymax, with the highest score first."""

    corners: Array
    classes: Array
    scores: Array

    def chosen(self, which: Array) -> "Detections":
        """Returns those that a mask or a list of row numbers chooses."""
        return Detections(*(array[which] for array in self))


def areas(corners: Array) -> Array:
    """Returns the area of each box."""
    return (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])


def intersections(first: Array, second: Array) -> Array:
    """Returns the area that each of the first boxes shares with each of the second."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(0).prod(axis=2)


def ious(first: Array, second: Array) -> Array:
    """Returns the intersection over union of each of the first boxes with each of the second."""
    shared = intersections(first, second)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-12)


def detections(outputs: Array, region: Region) -> Detections:
    """Follows BOX_STEPS, but for the threshold. `region` is where the image lies in the model's input."""
    outputs = outputs.reshape(-1, outputs.shape[-1])
    cells, classes = np.nonzero(outputs[:, 4:] >= LEAST_SCORE)
    scores = outputs[cells, classes + 4]
    best = np.argsort(-scores, kind="stable")[:MOST_CANDIDATES]
    found = Detections(region.to_pixels(outputs[cells[best], :4]), classes[best], scores[best])
    waiting, kept = np.flatnonzero(areas(found.corners) > 0), list[int]()
    while len(waiting) and len(kept) < MOST_BOXES:
        kept.append(first := waiting[0])
        overlaps = ious(found.corners[[first]], found.corners[waiting])[0] > MOST_OVERLAP
        is_same = overlaps & (found.classes[waiting] == found.classes[first]) | (waiting == first)
        same, waiting = waiting[is_same], waiting[~is_same]
        found.corners[first] = np.average(found.corners[same], axis=0, weights=found.scores[same] ** 2)  # Box voting.
    return found.chosen(np.array(kept, int))


def cells_on_picture(grid: Array, region: Region) -> tuple[slice, slice]:
    """Returns the rows and the columns of a grid whose centres lie on the image. There is at least one of each."""

    def along(cells: int, start: float, length: float) -> slice:
        distances = np.abs((np.arange(cells) + 0.5) / cells - start - length / 2)
        inside = np.flatnonzero((distances < length / 2 - 1e-9) | (distances == distances.min()))
        return slice(inside[0], inside[-1] + 1)

    return along(grid.shape[0], region.top, region.height), along(grid.shape[1], region.left, region.width)


def without_padding(grid: Array, region: Region) -> Array:
    """Repeats the image's edge over the padding, where a segmenter has learnt nothing and may answer anything."""
    rows, columns = cells_on_picture(grid, region)
    margins = [(rows.start, grid.shape[0] - rows.stop), (columns.start, grid.shape[1] - columns.stop), (0, 0)]
    return np.pad(grid[rows, columns], margins, "edge")


def mask(probabilities: Array, region: Region) -> NDArray[np.uint8]:
    """Follows MASK_STEPS. `region` is where the image lies in the model's input."""
    probabilities = without_padding(probabilities, region)
    start, length, size = np.array(region[:2]), np.array(region[2:4]), np.array(region.size)
    first, last = (np.round((edge - start) / length * size).clip(0, size).astype(int) for edge in (0, 1))
    ids = np.full(region.size[::-1], IGNORE, np.uint8)
    seen = ids[first[1] : last[1], first[0] : last[0]]
    box = np.ravel([(start + edge / size * length).clip(0, 1) * probabilities.shape[1::-1] for edge in (first, last)])
    best = np.full(seen.shape, -1, np.float32)
    # One label at a time, since a photo's pixels times all the labels may not fit in memory.
    for number in np.unique(probabilities.argmax(axis=2)).tolist() if seen.size else ():
        grid = Image.fromarray(np.ascontiguousarray(probabilities[..., number], np.float32))
        enlarged = np.asarray(grid.resize(seen.shape[::-1], Image.Resampling.BILINEAR, tuple(box.tolist())))
        seen[enlarged > best] = number
        np.maximum(best, enlarged, out=best)
    return ids
