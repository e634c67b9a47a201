"""LabelMe: a JSON file for each image, with shapes in pixels."""

import contextlib
import math

import msgspec

from beam_pipeline.sources import base
from beam_pipeline.sources.annotations import conventions, folder_pairs, outlines, settings, sidecars
from beam_pipeline.sources.annotations.reader import AnnotationSet
from beam_pipeline.sources.annotations.scope import Scope
from shardmill.errors import Rejected
from shardmill.targets.boxes import BoxAnnotation
from shardmill.text import natural_key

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


class LabelMe(sidecars.SidecarReader):
    """Points and lines enclose nothing, and are not objects. A later shape covers an earlier one."""

    title, extensions = "LabelMe boxes", frozenset([".json"])

    def parse(self, data: bytes) -> BoxAnnotation:
        try:
            file = msgspec.json.decode(data.decode("utf-8-sig"), type=_File, strict=False)
            shapes = [shape for shape in file.shapes if shape.shape_type not in _WITHOUT_AREA]
            shapes = shapes if self.draws_masks else _objects(shapes)
            names, polygons = [base.label_name(shape.label.strip()) for shape in shapes], list(map(_polygon, shapes))
            # The points of a painted mask are only its box.
            drawn = [None if shape.shape_type == "mask" else [one] for shape, one in zip(shapes, polygons, strict=True)]
            size = conventions.stated_size(file.image_width, file.image_height)
            return BoxAnnotation(list(map(outlines.around, names, polygons)), size, outlines=drawn * self.draws_masks)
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


def find(scope: Scope) -> AnnotationSet | None:
    """Returns the JSON files that have the names of images, and hold shapes."""

    def fits(match: folder_pairs.Match) -> bool:
        texts = (scope.read(pair.file) for pair in match.pairs[:3])
        return any(b'"shapes"' in text and (b'"imagePath"' in text or b'"shape_type"' in text) for text in texts)

    if not (pairing := folder_pairs.pair_folders(scope, LabelMe.extensions, fits)):
        return None
    reader = LabelMe(pairing.patterns, draws_masks=scope.draws_masks)
    if scope.draws_masks:  # A mask needs the id of each class before any is drawn.
        listed = [name.strip() for name in settings.listed_names(scope, pairing.sample[0].file).values()]
        reader.class_list = listed or _classes_in_files(scope, reader)
    return AnnotationSet(reader, *pairing[1:])


def _classes_in_files(scope: Scope, reader: LabelMe) -> list[str]:
    names: set[str] = set()
    for path in filter(reader.is_annotation, scope.sample.other_paths):
        with contextlib.suppress(Rejected), scope.sample.tree.open(path) as file:
            names.update(box.name for box in reader.parse(file.read()).boxes)
    return sorted(names, key=natural_key)
