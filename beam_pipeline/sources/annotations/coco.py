"""COCO: a JSON file for each subset, with each box as a corner and a size in pixels."""

import codecs
import collections
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from beam_pipeline.sources import base, words
from beam_pipeline.sources.annotations import conventions, documents, outlines
from beam_pipeline.sources.annotations.documents import Entry
from beam_pipeline.sources.annotations.reader import AnnotationSet
from beam_pipeline.sources.annotations.scope import Scope
from beam_pipeline.sources.files.tree import Tree
from shardmill.errors import ShardmillError
from shardmill.targets.boxes import Box, BoxAnnotation

T = TypeVar("T")
_OTHER_TASKS = frozenset("captions keypoints panoptic stuff info densepose".split())
_MOST_OTHER_FILES = 20  # After this many JSON files that are not COCO's, the search ends.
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


class Coco(documents.DocumentReader):
    """Category ids may have gaps, so classes go by their names."""

    title = "COCO boxes"
    supported_flags = (*documents.DocumentReader.supported_flags, "box_format")

    def entries(self, tree: Tree, document: str) -> Iterator[Entry]:
        content = _decoded(tree, document, _File)
        names, objects = _names(content)[0], collections.defaultdict(list)
        for one in content.annotations:
            objects[str(one.image_id)].append(one)
        ids = collections.Counter(str(image.id) for image in content.images)
        for image in content.images:
            try:
                if ids[str(image.id)] > 1:
                    raise ValueError(f"several images have the id {image.id}")
                own, size = objects.pop(str(image.id), []), conventions.stated_size(image.width, image.height)
                boxes = [self._box(one, names) for one in own]
                shapes = [_OUTLINE.decode(one.segmentation) for one in own] if self.draws_masks else []
                is_relative = not self.draws_masks and conventions.are_normalised(boxes)
                annotation = outlines.largest_first(BoxAnnotation(boxes, size, is_relative, outlines=shapes))
            except (ValueError, TypeError, msgspec.ValidationError) as error:
                annotation = BoxAnnotation(problem=f"its objects in {document} cannot be read ({error})")
            yield Entry(image.file_name, annotation)
        yield from (Entry(f"image id {number}", BoxAnnotation()) for number in objects if number not in ids)

    def _box(self, one: _Object, names: dict[str, str]) -> Box:
        if str(one.category_id) not in names:
            raise ValueError(f"there is no category {one.category_id}")
        name, is_crowd = names[str(one.category_id)], bool(one.iscrowd)
        if numbers := _NUMBERS.decode(one.bbox):
            box = conventions.box(name, numbers, self.box_format, is_crowd)
            degrees = float(one.attributes.rotation or 0) if isinstance(one.attributes, _Attributes) else 0
            return outlines.around(name, outlines.rectangle(*box[1:5], degrees), is_crowd) if degrees else box
        if isinstance(outline := _OUTLINE.decode(one.segmentation), list):
            return outlines.around(name, [number for polygon in outline for number in polygon], is_crowd)
        if not self.draws_masks:
            raise ValueError("an object has neither a bbox nor a polygon")
        return Box(name, 0, 0, 0, 0)


def _names(header: _Header) -> tuple[dict[str, str], list[str], list[str]]:
    """Returns the name of each category id, the classes in the order of their ids, and any warning."""
    categories = sorted(header.categories, key=lambda one: str(one.id).zfill(20))
    parents = {str(one.supercategory) for one in categories}
    # Roboflow adds the name of the project as category 0.
    project = {
        str(one.id): str(one.name)
        for one in categories
        if (one.id, one.supercategory) == (0, "none") and one.name in parents
    }
    names, warnings = base.distinct_class_names(
        {str(one.id): str(one.name).strip() or str(one.id) for one in categories if str(one.id) not in project}
    )
    return project | names, list(names.values()), warnings


def _decoded(tree: Tree, name: str, kind: type[T]) -> T:
    with tree.open(name) as file:
        data = file.read()
    try:
        if kind is _Header and not all(sign in data for sign in _SIGNS):
            return kind()
        data = _NOT_FINITE.sub(rb'"\1"', data) if b"NaN" in data or b"Infinity" in data else data
        start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
        return msgspec.json.decode(memoryview(data)[start:], type=kind, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ShardmillError(
            f"{tree.path(name)} cannot be read as COCO ({error}). Export it again, as UTF-8."
        ) from None


def find(scope: Scope) -> AnnotationSet | None:
    """Returns the JSON files that name images and categories. COCO's files for other tasks are left alone."""
    names = [
        name
        for name in scope.documents(
            (".json",), lambda name: bool(_decoded(scope.sample.tree, name, _Header).categories)
        )
        if name == scope.chosen or not words.tokens(name.rpartition("/")[2]) & _OTHER_TASKS
    ]
    found: list[documents.Document] = []
    classes = {}
    for tried, name in enumerate(names):
        if tried - len(found) == _MOST_OTHER_FILES:
            break
        header = _decoded(scope.sample.tree, name, _Header)
        if header.categories and (
            document := documents.located(scope, name, {one.file_name: "" for one in header.images})
        ):
            found.append(document)
            classes[name] = _names(header)[1:]
    reader = Coco({}, box_format=conventions.chosen(scope.sample, "xywh"), draws_masks=scope.draws_masks)
    if not (result := documents.chosen(found, reader)):
        return None
    reader.class_list = tuple(dict.fromkeys(one for name in reader.documents for one in classes[name][0]))
    return result._replace(warnings=list(dict.fromkeys(text for name in reader.documents for text in classes[name][1])))
