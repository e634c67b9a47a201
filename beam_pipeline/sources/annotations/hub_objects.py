"""Hugging Face's column of `objects`, in which a cell has the boxes and the classes of one image.

Here the table names its images, as `metadata.jsonl` does. `containers/hub_parquet.py` reads tables that hold them.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.annotations import conventions, documents
from beam_pipeline.sources.annotations.documents import Entry
from beam_pipeline.sources.annotations.reader import AnnotationSet
from beam_pipeline.sources.annotations.scope import Scope
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.table import column_types, columns, table_files
from shardmill.targets.boxes import BoxAnnotation

_BOX_NAMES = ("bbox", "bboxes", "box", "boxes")
_CLASS_NAMES = ("categoryname", "category", "categories", "label", "labels", "class", "classes", "categoryid", "name")


class ObjectsColumn(NamedTuple):
    """A column, and those of its fields that hold the boxes, their classes and whether they are crowds."""

    name: str
    box: str
    label: str | None
    crowd: str | None

    def annotation(self, cell: Any, class_names: Sequence[str], box_format: str | None) -> BoxAnnotation:
        """Returns the boxes of a cell, which is a list of objects or has a list for each field."""
        try:
            cell = cell or []
            fields = {
                name: [one.get(name) for one in cell] if isinstance(cell, list) else cell.get(name) or []
                for name in filter(None, self[1:])
            }
            numbers = fields[self.box]
            labels = (
                [_class_name(one, class_names) for one in fields[self.label]]
                if self.label
                else ["object"] * len(numbers)
            )
            crowds = fields[self.crowd] if self.crowd else [False] * len(numbers)
            boxes = [
                conventions.box(label, list(map(float, four)), box_format, bool(crowd))
                for label, four, crowd in zip(labels, numbers, crowds, strict=True)
            ]
            return BoxAnnotation(boxes, is_relative=conventions.are_normalised(boxes))
        except (ValueError, TypeError, AttributeError) as error:
            return BoxAnnotation(problem=f"its {self.name} cannot be read as boxes ({error})")


def _class_name(value: Any, class_names: Sequence[str]) -> str:
    name = column_types.as_name(value)
    if not name or (class_names and not (name.isdigit() and int(name) < len(class_names))):
        raise ValueError(f"a box has the class {value!r}")
    return class_names[int(name)] if class_names else base.label_name(name)


def column_of(schema: pa.Schema) -> ObjectsColumn | None:
    """Returns the column of objects, if a table has one."""
    for field in schema:
        kind = getattr(field.type, "value_type", field.type)
        names = [inner.name for inner in kind] if pa.types.is_struct(kind) else []
        box, label, crowd = (
            next(iter(columns.usual(names, one)), None) for one in (_BOX_NAMES, _CLASS_NAMES, ("iscrowd",))
        )
        if box:
            return ObjectsColumn(field.name, box, label, crowd)
    return None


@dataclasses.dataclass
class HubObjects(documents.DocumentReader):
    """Nothing in such a table says what the numbers of a box are. They are usually COCO's."""

    columns: dict[str, tuple[str, ObjectsColumn]]  # By table: that of the images, and that of the objects.
    encoding: str

    title = "boxes in a column of objects"
    supported_flags = (*documents.DocumentReader.supported_flags, "box_format")

    @property
    def declares_its_format(self) -> bool:
        return False

    def entries(self, tree: Tree, document: str) -> Iterator[Entry]:
        image, objects = self.columns[document]
        names, _ = base.distinct_class_list(table_files.class_names(tree, document, [objects.name], objects.label))
        for chunk in table_files.read(tree, document, self.encoding):
            cells = column_types.column_in(chunk, objects.name).to_pylist()
            for name, cell in zip(column_types.names_in(chunk, image), cells, strict=True):
                yield Entry(name, objects.annotation(cell, names, self.box_format))


def find(scope: Scope) -> AnnotationSet | None:
    """Returns the tables that name images, and have a column of objects."""
    sample, found = scope.sample, []
    reader = HubObjects({}, {}, sample.options.table_encoding, box_format=conventions.chosen(sample, "xywh"))
    for name, first in documents.tables(scope):
        images = [
            one for one in columns.usual(first.column_names, columns.PATH_NAMES) if column_types.is_text(first[one])
        ]
        if images and (objects := column_of(first.schema)):
            reader.columns[name] = images[0], objects
            found.append(documents.located(scope, name, {one.name: "" for one in reader.entries(sample.tree, name)}))
    return documents.chosen(list(filter(None, found)), reader)
