"""What the four numbers of a box mean."""

import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from PIL import ExifTags

from beam_pipeline.sources.recipe.parts import Part
from shardmill.errors import Rejected
from shardmill.images import decoding, image_names
from shardmill.images.geometry import Size
from shardmill.targets.boxes import Box, BoxAnnotation

FORMATS = {"xyxy": "two corners", "xywh": "a corner and a size", "cxcywh": "the centre and a size"}
_USUAL = {"coco": "xywh", "objects": "xywh", "yolo": "cxcywh"}


class Entry(NamedTuple):
    """One image of a document, under the name that the document gives it."""

    name: str
    annotation: BoxAnnotation
    subset: str = ""


class Document(NamedTuple):
    """A file that describes many images."""

    classes: list[str]
    entries: Iterable[Entry]


def numbers_of(part: Part) -> str:
    """Returns the convention that a part states, or else the usual one of its format."""
    stated, form = (part.boxes.numbers, part.boxes.format) if part.boxes else (None, "")
    return stated if stated in FORMATS else _USUAL.get(form, "xyxy")


def box(name: str, numbers: Sequence[float], box_format: str, is_crowd: bool = False) -> Box:
    """Returns the box that four numbers give. Raises ValueError if there are not four."""
    x, y, third, fourth = numbers
    if box_format == "xyxy":
        return Box(name, x, y, third, fourth, is_crowd)
    if box_format == "cxcywh":
        return Box(name, x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2, is_crowd)
    return Box(name, x, y, x + third, y + fourth, is_crowd)


def stated_size(width: object, height: object) -> Size:
    """Returns the size that an annotation gives its image, or zeros if it gives none. Raises ValueError."""
    across, down = (float(str(side or 0)) for side in (width, height))
    if math.isnan(across + down):
        return 0, 0
    if not (0 <= across <= image_names.MAX_PIXELS and 0 <= down <= image_names.MAX_PIXELS):
        raise ValueError(f"no image has {across:g}x{down:g} pixels")
    return round(across), round(down)


def are_normalised(boxes: Sequence[Box]) -> bool:
    """Whether most boxes would lie within the first pixel, if their numbers were pixels."""
    return sum(0 < max(box[1:5]) <= 1.5 for box in boxes) * 2 > len(boxes)


def size_of(image: bytes) -> Size:
    """Returns the size of an image, or zeros if it cannot be read or its boxes might predate its EXIF rotation."""
    with contextlib.suppress(Rejected), decoding.opened(image) as opened:
        return opened.size if opened.getexif().get(ExifTags.Base.Orientation, 1) <= 4 else (0, 0)
    return 0, 0


def assumption(found: Iterable[BoxAnnotation], box_format: str) -> str:
    """Returns the sentence that says how these annotations were read."""
    annotations = [one for one in found if one.boxes]
    units = "shares" if sum(one.is_relative for one in annotations) * 2 > len(annotations) else "pixels"
    form = (
        f"Boxes were read as {FORMATS[box_format]}"
        if not any(one.outlines for one in annotations)
        else "Outlines were read"
    )
    unless = (
        ", unless their file states the size that it had before"
        if any(all(one.stated_size) for one in annotations)
        else ""
    )
    return f"{form}, in {units} of the image after its EXIF rotation{unless}."
