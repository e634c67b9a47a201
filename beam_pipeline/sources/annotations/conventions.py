"""What the four numbers of a box mean. A sample shows whether the boxes fit another convention plainly better."""

import contextlib
import math
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import ExifTags

from beam_pipeline.sources.advice import AmbiguousInput, Choice
from beam_pipeline.sources.input_sample import InputSample
from shardmill.errors import Rejected
from shardmill.images import decoding, image_names
from shardmill.images.geometry import Size
from shardmill.targets.boxes import Box, BoxAnnotation

FORMATS = {"xyxy": "two corners", "xywh": "a corner and a size", "cxcywh": "the centre and a size"}
_FEWEST_MISFITS, _SLACK = 3, 0.02


def box(name: str, numbers: Sequence[float], box_format: str | None, is_crowd: bool = False) -> Box:
    """Returns the box that four numbers give. Raises ValueError if there are not four."""
    x, y, third, fourth = numbers
    if box_format == "xyxy":
        return Box(name, x, y, third, fourth, is_crowd)
    if box_format == "cxcywh":
        return Box(name, x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2, is_crowd)
    return Box(name, x, y, x + third, y + fourth, is_crowd)


def chosen(sample: InputSample, usual: str) -> str:
    """Returns the convention that the flag gives, or else the last version's, or else the format's usual one."""
    return next(one for one in (sample.options.box_format, sample.spec.box_format, usual) if one in FORMATS)


def stated_size(width: object, height: object) -> Size:
    """Returns the size that an annotation gives its picture, or zeros if it gives none. Raises ValueError."""
    across, down = (float(str(side or 0)) for side in (width, height))
    if math.isnan(across + down):
        return 0, 0
    if not (0 <= across <= image_names.MAX_PIXELS and 0 <= down <= image_names.MAX_PIXELS):
        raise ValueError(f"no picture has {across:g}x{down:g} pixels")
    return round(across), round(down)


def are_normalised(boxes: Sequence[Box]) -> bool:
    """Whether most boxes would lie within the first pixel, if their numbers were pixels."""
    return sum(0 < max(box[1:5]) <= 1.5 for box in boxes) * 2 > len(boxes)


def size_of(image: bytes) -> Size:
    """Returns the size of an image, or zeros if it cannot be read or its boxes might predate its EXIF rotation."""
    with contextlib.suppress(Rejected), decoding.opened(image) as opened:
        return opened.size if opened.getexif().get(ExifTags.Base.Orientation, 1) <= 4 else (0, 0)
    return 0, 0


def check(sample: InputSample, found: Iterable[tuple[BoxAnnotation, Size]], box_format: str, is_declared: bool) -> None:
    """Raises AmbiguousInput if the sampled boxes, which were read as `box_format`, may well be meant otherwise.

    Each annotation comes with its picture's size, or zeros. `is_declared` says that a standard or a header speaks for
    `box_format`. Otherwise it is suspect enough that every box could be two corners.
    """
    if sample.options.box_format or sample.spec.box_format:
        return
    boxes = [
        (_numbers(one, box_format), (1, 1) if annotation.is_relative else size if all(size) else (math.inf, math.inf))
        for annotation, size in found
        for one in annotation.boxes
    ]
    fits = {other: sum(_fits(box("", numbers, other), size) for numbers, size in boxes) for other in FORMATS}
    misfits, nearly_all = len(boxes) - fits[box_format], [one for one in FORMATS if fits[one] >= 0.97 * len(boxes) > 0]
    if misfits >= max(_FEWEST_MISFITS, 0.15 * len(boxes)) and nearly_all:
        problem = f"{misfits} of {len(boxes)} sampled boxes would reach past their pictures or have no area"
    elif not is_declared and "xyxy" in nearly_all and box_format != "xyxy":
        problem = "they might fit, but so they do as two corners"
    else:
        return
    raise AmbiguousInput(
        f"If the boxes of {sample.path} are read as {FORMATS[box_format]}, {problem}.",
        [Choice(f"--box_format={one}", f"reads them as {FORMATS[one]}") for one in [*nearly_all, box_format]],
    )


def _numbers(one: Box, box_format: str) -> tuple[float, ...]:
    """Returns the numbers from which `box` made a box."""
    width, height = one.xmax - one.xmin, one.ymax - one.ymin
    if box_format == "cxcywh":
        return one.xmin + width / 2, one.ymin + height / 2, width, height
    return one[1:5] if box_format == "xyxy" else (one.xmin, one.ymin, width, height)


def _fits(one: Box, size: tuple[float, float]) -> bool:
    slack = np.nan_to_num(np.multiply(size, _SLACK), posinf=2)
    return all(
        -gap <= low < high <= side + gap for low, high, side, gap in zip(one[1:3], one[3:5], size, slack, strict=True)
    )


def assumption(found: Iterable[BoxAnnotation], box_format: str | None) -> str:
    """Returns the sentence that says how these annotations were read."""
    annotations = [one for one in found if one.boxes]
    units = "shares" if sum(one.is_relative for one in annotations) * 2 > len(annotations) else "pixels"
    form = (
        f"Boxes were read as {FORMATS[box_format or 'xyxy']}"
        if not any(one.outlines for one in annotations)
        else "Outlines were read"
    )
    unless = (
        ", unless their file states the size that it had before"
        if any(all(one.stated_size) for one in annotations)
        else ""
    )
    return f"{form}, in {units} of the picture after its EXIF rotation{unless}."
