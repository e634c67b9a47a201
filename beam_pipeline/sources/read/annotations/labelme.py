"""LabelMe: a JSON file for each image, with shapes in pixels."""

import math

import msgspec

from beam_pipeline.sources import base
from beam_pipeline.sources.read.annotations import conventions, outlines
from shardmill.errors import Rejected
from shardmill.targets.boxes import BoxAnnotation

_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_width: float | None = 0
    image_height: float | None = 0


def parse(data: bytes, draws_masks: bool) -> BoxAnnotation:
    """Returns the shapes that enclose something. A later one covers an earlier one. Raises Rejected."""
    try:
        file = msgspec.json.decode(base.text_of(data), type=_File, strict=False)
        shapes = [shape for shape in file.shapes if shape.shape_type not in _WITHOUT_AREA]
        shapes = shapes if draws_masks else _objects(shapes)
        names, polygons = [base.label_name(shape.label.strip()) for shape in shapes], list(map(_polygon, shapes))
        # The points of a painted mask are only its box.
        drawn = [None if shape.shape_type == "mask" else [one] for shape, one in zip(shapes, polygons, strict=True)]
        size = conventions.stated_size(file.image_width, file.image_height)
        return BoxAnnotation(list(map(outlines.around, names, polygons)), size, outlines=drawn * draws_masks)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise Rejected(f"its JSON file cannot be read as LabelMe ({error})") from None


def _objects(shapes: list[_Shape]) -> list[_Shape]:
    """Returns a shape for each object. Polygons with one label and one group are its parts, as behind a lamp post."""
    found: dict[object, _Shape] = {}
    for number, shape in enumerate(shape for shape in shapes if shape.label != outlines.IGNORED_LABEL):
        is_a_part = shape.group_id is not None and shape.shape_type == "polygon"
        whole = found.setdefault((shape.label, shape.group_id) if is_a_part else number, shape)
        if whole is not shape:
            whole.points += shape.points
    return list(found.values())


def _polygon(shape: _Shape) -> outlines.Polygon:
    if shape.shape_type == "circle":
        centre, edge = shape.points
        return outlines.ellipse(*centre, math.dist(centre, edge), math.dist(centre, edge))
    numbers = [number for point in shape.points for number in point]
    return outlines.rectangle(*numbers) if len(shape.points) == 2 else numbers
