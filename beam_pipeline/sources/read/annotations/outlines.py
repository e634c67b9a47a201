"""Draws the polygons and run lengths of objects as a mask, on a background of class 0."""

import functools
import math
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_masks

from shardmill.errors import Rejected
from shardmill.images.geometry import Size
from shardmill.targets.boxes import Box, BoxAnnotation
from shardmill.targets.decoding import IGNORE
from shardmill.targets.mask import Drawing, Ids, MaskAnnotation

BACKGROUND = re.compile(r"_*(background|bg)_*", re.IGNORECASE)
IGNORED_LABEL = "__ignore__"  # LabelMe's, for an area that is to count for nothing.
_ELLIPSE_CORNERS = 72
_LONGEST_OUTLINE = 1_000_000

Polygon = list[float]  # x, y, x, y and so on.


def with_background(class_list: Iterable[str]) -> list[str]:
    """Returns the classes of the masks that are drawn from objects of these classes."""
    return [
        "background",
        *(name for name in class_list if name and name != IGNORED_LABEL and not BACKGROUND.fullmatch(name)),
    ]


def around(name: str, polygon: Polygon, is_crowd: bool = False) -> Box:
    """Returns the bounding box of some points. Raises ValueError if there are none."""
    if any(map(math.isnan, polygon)):
        raise ValueError("a point is not a number")
    return Box(name, min(polygon[::2]), min(polygon[1::2]), max(polygon[::2]), max(polygon[1::2]), is_crowd)


def rectangle(left: float, top: float, right: float, bottom: float, degrees: float = 0) -> Polygon:
    """Returns the corners of a box that is turned clockwise about its centre."""
    return _turned([left, top, right, top, right, bottom, left, bottom], degrees)


def ellipse(x: float, y: float, x_radius: float, y_radius: float, degrees: float = 0) -> Polygon:
    """Returns points on an ellipse that is turned clockwise about its centre."""
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_CORNERS, endpoint=False)
    return _turned(np.c_[x + x_radius * np.cos(angles), y + y_radius * np.sin(angles)].ravel().tolist(), degrees)


def _turned(polygon: Polygon, degrees: float) -> Polygon:
    if not degrees:
        return polygon
    points, cos, sin = np.reshape(polygon, (-1, 2)), math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return ((points - points.mean(0)) @ [[cos, sin], [-sin, cos]] + points.mean(0)).ravel().tolist()


def largest_first(annotation: BoxAnnotation) -> BoxAnnotation:
    """Orders the objects of a format that has no layers, so that a small one is drawn over a large one."""
    if annotation.outlines:
        areas = [(box.xmax - box.xmin) * (box.ymax - box.ymin) for box in annotation.boxes]
        order = sorted(range(len(areas)), key=lambda number: -areas[number])
        annotation.boxes = [annotation.boxes[number] for number in order]
        annotation.outlines = [annotation.outlines[number] for number in order]
    return annotation


def as_mask(annotation: BoxAnnotation, class_list: Sequence[str]) -> MaskAnnotation:
    """Returns the mask in which each object covers those before it. Raises Rejected."""
    annotation.check()
    ids = {name: number for number, name in enumerate(class_list[:IGNORE])} | {IGNORED_LABEL: IGNORE}
    objects = []
    for box, outline in zip(annotation.boxes, annotation.outlines, strict=True):
        if box.name not in ids and not BACKGROUND.fullmatch(box.name):
            raise Rejected(f"its class {box.name} was in none of the sampled files; list the classes in the recipe")
        if not outline:
            raise Rejected(f"its {box.name} has a box and no outline, so it cannot be drawn")
        objects.append((ids.get(box.name, 0), outline))
    draw = functools.partial(_draw, objects, annotation.is_relative)
    return MaskAnnotation(Drawing(draw, annotation.stated_size), class_list, annotation.repairs)


def _draw(objects: list[tuple[int, Any]], is_relative: bool, size: Size) -> Ids:
    ids = np.zeros(size[::-1], np.uint8, order="F")
    for number, outline in objects:
        try:
            ids[_run_lengths(outline, size) if isinstance(outline, dict) else _inside(outline, is_relative, size)] = (
                number
            )
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise Rejected(f"one of its outlines cannot be drawn ({error})") from None
    return np.ascontiguousarray(ids)


def _inside(polygons: list[Polygon], is_relative: bool, size: Size) -> Any:
    shapes = [np.reshape(one, (-1, 2)) * (size if is_relative else 1) for one in polygons if len(one) >= 6]
    if not all((np.abs(points) <= 4 * max(size)).all() for points in shapes):  # Each pixel of an edge costs memory.
        raise ValueError("a point lies far outside the image")
    if sum(np.abs(np.diff(points, axis=0)).max(axis=1).sum() for points in shapes) > _LONGEST_OUTLINE:
        raise ValueError(f"it is over {_LONGEST_OUTLINE:,} pixels long")
    if not shapes:
        return np.zeros(size[::-1], bool)
    return _decoded(coco_masks.merge(coco_masks.frPyObjects([one.ravel().tolist() for one in shapes], *size[::-1])))


def _run_lengths(outline: dict[str, Any], size: Size) -> Any:
    """Runs go down the columns, and the first is of the background. They come as a list or as compressed text."""
    if list(outline["size"]) != list(size[::-1]):
        raise ValueError("its run lengths are for another size than the image's")
    counts = _unpacked(outline["counts"]) if isinstance(outline["counts"], str) else outline["counts"]
    if sum(counts) != math.prod(size) or min(counts) < 0:
        raise ValueError("its run lengths do not add up to the image")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(size).T


def _unpacked(text: str) -> list[int]:
    """Returns COCO's compressed run lengths. pycocotools would fill those that fall short with random memory.

    A character holds five bits of a signed number, and a bit that says whether more follow. From the fourth on, a
    number is the difference from the run before the last.
    """
    counts, number, shift = list[int](), 0, 0
    for bits in (ord(letter) - 48 for letter in text):
        number, shift = number | (bits & 0x1F) << shift, shift + 5
        if shift > 60:
            raise ValueError("its run lengths are damaged")
        if not bits & 0x20:
            number -= (1 << shift) if bits & 0x10 else 0
            counts.append(number + (counts[-2] if len(counts) > 2 else 0))
            number = shift = 0
    return counts


def _decoded(run_lengths: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools draws one from NumPy 2.
        return coco_masks.decode(run_lengths) > 0
