"""COCO: a JSON file for each subset, with each box as a corner and a size in pixels."""

import collections
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.read.annotations import conventions, outlines
from beam_pipeline.sources.read.annotations.conventions import Document, Entry
from shardmill.errors import ShardmillError
from shardmill.targets.boxes import Box, BoxAnnotation

_SIGNS = (b'"images"', b'"annotations"', b'"categories"')


# Fields that are not declared here are passed over as the file is parsed, which is what keeps it small in memory.
class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: float | str | None = 0
    height: float | str | None = 0


class _Category(msgspec.Struct):
    id: int | str
    name: str | int
    supercategory: Any = None


class _Attributes(msgspec.Struct, gc=False):
    rotation: Any = 0  # CVAT's, in degrees.
    occluded: Any = None  # CVAT gives it to every object.


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str | None = None
    bbox: msgspec.Raw = msgspec.Raw(b"null")
    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    iscrowd: int | bool | None = 0
    attributes: _Attributes | list[Any] | str | None = None


class _Header(msgspec.Struct):
    images: list[_Image] = []
    categories: list[_Category] = []


class _File(_Header):
    annotations: list[_Object] = []


_NUMBERS = msgspec.json.Decoder(list[float] | None, strict=False)
_OUTLINE = msgspec.json.Decoder(list[list[float]] | dict[str, Any] | None, strict=False)
# Python's json writes these, and JSON does not allow them. In quotes they are read as numbers.
_NOT_FINITE = re.compile(rb"(?<=[:,\[\s])(NaN|-?Infinity)(?=\s*[,\]}])")


def read(tree: Tree, name: str, box_format: str, draws_masks: bool) -> Document:
    """Returns a file's classes and images. Category ids may have gaps, so classes go by their names."""
    content = _decoded(tree, name, _File)
    return Document(_names(content)[1], _entries(content, name, box_format, draws_masks))


def image_names(tree: Tree, name: str) -> list[str]:
    """Returns the images that a JSON file names, if it is COCO's."""
    header = _decoded(tree, name, _Header)
    return [image.file_name for image in header.images] if header.categories else []


def _entries(content: _File, document: str, box_format: str, draws_masks: bool) -> Iterator[Entry]:
    names, objects = _names(content)[0], collections.defaultdict(list)
    are_all_crowds = all(one.iscrowd for one in content.annotations)
    for one in content.annotations:
        is_of_cvat = isinstance(one.attributes, _Attributes) and one.attributes.occluded is not None
        if are_all_crowds or is_of_cvat:  # CVAT calls every brush mask a crowd, although it is one object.
            one.iscrowd = False
        objects[str(one.image_id)].append(one)
    ids = collections.Counter(str(image.id) for image in content.images)
    for image in content.images:
        try:
            if ids[str(image.id)] > 1:
                raise ValueError(f"several images have the id {image.id}")
            own, size = objects.pop(str(image.id), []), conventions.stated_size(image.width, image.height)
            boxes = [_box(one, names, box_format, draws_masks) for one in own]
            shapes = [_OUTLINE.decode(one.segmentation) for one in own] if draws_masks else []
            is_relative = not draws_masks and conventions.are_normalised(boxes)
            annotation = outlines.largest_first(BoxAnnotation(boxes, size, is_relative, outlines=shapes))
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            annotation = BoxAnnotation(problem=f"its objects in {document} cannot be read ({error})")
        yield Entry(image.file_name, annotation)
    yield from (Entry(f"image id {number}", BoxAnnotation()) for number in objects if number not in ids)


def _box(one: _Object, names: dict[str, str], box_format: str, draws_masks: bool) -> Box:
    if str(one.category_id) not in names:
        raise ValueError(f"there is no category {one.category_id}")
    name, is_crowd = names[str(one.category_id)], bool(one.iscrowd)
    if numbers := _NUMBERS.decode(one.bbox):
        box = conventions.box(name, numbers, box_format, is_crowd)
        degrees = float(one.attributes.rotation or 0) if isinstance(one.attributes, _Attributes) else 0
        return outlines.around(name, outlines.rectangle(*box[1:5], degrees), is_crowd) if degrees else box
    if isinstance(outline := _OUTLINE.decode(one.segmentation), list):
        return outlines.around(name, [number for polygon in outline for number in polygon], is_crowd)
    if not draws_masks:
        raise ValueError("an object has neither a bbox nor a polygon")
    return Box(name, 0, 0, 0, 0)


def _names(header: _Header) -> tuple[dict[str, str], list[str]]:
    """Returns the name of each category id, and the classes in the order of their ids."""
    categories = sorted(header.categories, key=lambda one: str(one.id).zfill(20))
    parents = {str(one.supercategory) for one in categories}
    # Roboflow adds the name of the project as category 0.
    project = {
        str(one.id): str(one.name)
        for one in categories
        if (one.id, one.supercategory) == (0, "none") and one.name in parents
    }
    names = base.distinct_names(
        {str(one.id): str(one.name).strip() or str(one.id) for one in categories if str(one.id) not in project}
    )
    return project | names, list(names.values())


def _decoded(tree: Tree, name: str, kind: type[base.T]) -> base.T:
    with tree.open(name) as file:
        data = file.read()
    try:
        if kind is _Header and not all(sign in data for sign in _SIGNS):
            return kind()
        data = _NOT_FINITE.sub(rb'"\1"', data) if b"NaN" in data or b"Infinity" in data else data
        text, data = base.text_of(data), b""
        return msgspec.json.decode(text, type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ShardmillError(
            f"{tree.path(name)} cannot be read as COCO ({error}). Export it again, as UTF-8."
        ) from None
