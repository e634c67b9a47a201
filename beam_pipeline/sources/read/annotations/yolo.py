"""YOLO: a text file for each image, with a line for each object, normalised to the image's size."""

from collections.abc import Sequence

from beam_pipeline.sources import base
from beam_pipeline.sources.read.annotations import conventions, outlines
from beam_pipeline.sources.recipe.parts import Boxes
from shardmill.errors import Rejected
from shardmill.targets.boxes import Box, BoxAnnotation


def parse(data: bytes, names: Sequence[str], spec: Boxes, draws_masks: bool) -> BoxAnnotation:
    """Takes lines of a class and then a centre and a size, or the points of a polygon. Raises Rejected."""
    annotation = BoxAnnotation([], is_relative=True, outlines=[])
    for row, line in enumerate(base.text_of(data, "replace").splitlines(), 1):
        try:
            if line.strip():
                box, polygon = _object(names, spec, *map(float, line.split()))
                annotation.boxes.append(box)
                annotation.outlines += [polygon and [polygon]] if draws_masks else []
        except ValueError as error:
            raise Rejected(f"line {row} of its label file cannot be read ({error})") from None
    return outlines.largest_first(annotation)


def _object(names: Sequence[str], spec: Boxes, class_id: float, *numbers: float) -> tuple[Box, outlines.Polygon]:
    if not (class_id.is_integer() and class_id >= 0) or (names and not any(names[int(class_id) :][:1])):
        raise ValueError(f"class {class_id:g} is not among the {len(names)} names, which count from 0")
    name = names[int(class_id)] if names else str(int(class_id))
    if len(numbers) in (4, 5) or (spec.keypoints and len(numbers) > 4):  # A fifth is a confidence.
        return conventions.box(name, numbers[:4], spec.numbers if spec.numbers in conventions.FORMATS else "cxcywh"), []
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError(f"{len(numbers)} numbers are neither a box nor a polygon")
    return outlines.around(name, list(numbers)), list(numbers)
