"""Boxes in a table: a row for each box, or Hugging Face's column of `objects` with all the boxes of one image."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read.annotations import conventions
from beam_pipeline.sources.read.annotations.parsing import Item
from beam_pipeline.sources.read.fields import Fields
from beam_pipeline.sources.read.roles import Roles
from beam_pipeline.sources.recipe.edits import ONE_CLASS
from beam_pipeline.sources.recipe.parts import Boxes, Part
from beam_pipeline.sources.tables import column_types, columns, table_files
from beam_pipeline.staging import rows
from beam_pipeline.staging.rows import Rows
from shardmill.errors import UsageError
from shardmill.images import image_names
from shardmill.targets.boxes import BoxAnnotation

_MOST_BOXES = 100_000  # Of one image.
_DECIMAL_COMMA = re.compile(r"-?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?")
_BOX_NAMES = ("bbox", "bboxes", "box", "boxes")
_CLASS_NAMES = ("categoryname", "category", "categories", "label", "labels", "class", "classes", "categoryid", "name")


def with_point(cell: str) -> str:
    """Returns a number with a decimal point in place of a decimal comma."""
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def box_cells(items: Fields, names: list[str]) -> Iterator[list[str]]:
    """Yields the numbers of each row's box, as text. They are in four columns, or all in one."""
    if len(names) == 1:
        return (re.findall(r"[^\s,;\[\]()]+", cell) for cell in fields.texts(items, names[0]))
    return map(list, zip(*(map(with_point, fields.texts(items, name)) for name in names), strict=True))


def annotations(items: Fields, roles: Roles, tree: Tree) -> Iterator[BoxAnnotation]:
    """Yields the boxes of each row. A row with no numbers stands for an image with no objects."""
    part, spec = roles.part, roles.part.boxes
    assert spec is not None
    numbers = conventions.numbers_of(part)
    if spec.format == "objects":
        column = objects_column(items.schema, spec)
        names = roles.classes.names or _stored_names(tree, part, column)
        yield from (column.annotation(cell, names, numbers) for cell in items[column.name].to_pylist())
        return
    labels = roles.values(items) if part.label else [[ONE_CLASS]] * len(items)
    sizes = zip(*(fields.texts(items, name) for name in spec.size or ["", ""]), strict=True)
    rows = zip(box_cells(items, spec.columns), labels, sizes, fields.texts(items, spec.crowd or ""), strict=True)
    for cells, label, size, crowd in rows:
        try:
            found = BoxAnnotation([], conventions.stated_size(*(with_point(side or "") for side in size)))
            if any(cell.lower() not in ("", "nan") for cell in cells):
                if not label:
                    raise ValueError("a box has no class")
                is_crowd = (crowd or "").lower() in ("1", "true")
                found.boxes.append(conventions.box(label[0], list(map(float, cells)), numbers, is_crowd))
            yield found
        except (ValueError, OverflowError) as error:
            yield BoxAnnotation([], problem=f"its rows in {part.patterns[0]} cannot be read ({error})")


def merge(items: list[Item], listed: Rows, spec: Boxes) -> None:
    """Gives the first item of each image the boxes of all its rows, which need not be neighbours."""
    firsts: dict[str, tuple[BoxAnnotation, tuple[str, str]]] = {}
    for item, roles in zip(items, rows.tuples(listed, "input_split", "group"), strict=True):
        own = item.boxes or BoxAnnotation([])
        whole, first_roles = firsts.setdefault(item.image, (own, roles))
        if whole is not own:
            whole.boxes, whole.problem = [*whole.boxes, *own.boxes], whole.problem or own.problem
        if roles != first_roles:
            whole.problem = "its rows differ in their split or their group"
    if spec.format == "columns":
        is_relative = conventions.are_normalised([box for whole, _ in firsts.values() for box in whole.boxes])
        for whole, _ in firsts.values():
            whole.is_relative = is_relative


class ObjectsColumn(NamedTuple):
    """A column, and those of its fields that hold the boxes, their classes and whether they are crowds."""

    name: str
    box: str
    label: str | None
    crowd: str | None

    def annotation(self, cell: Any, class_names: Mapping[int, str], numbers: str) -> BoxAnnotation:
        """Returns the boxes of a cell, which is a list of objects or has a list for each field."""
        try:
            cell = cell or []
            found = {
                name: [one.get(name) for one in cell] if isinstance(cell, list) else cell.get(name) or []
                for name in filter(None, self[1:])
            }
            if (count := len(found[self.box])) > _MOST_BOXES:
                raise ValueError(f"it has over {_MOST_BOXES:,}")
            labels = [_class_name(one, class_names) for one in found[self.label]] if self.label else [ONE_CLASS] * count
            crowds = found[self.crowd] if self.crowd else [False] * count
            boxes = [
                conventions.box(label, list(map(float, four)), numbers, bool(crowd))
                for label, four, crowd in zip(labels, found[self.box], crowds, strict=True)
            ]
            return BoxAnnotation(boxes, is_relative=conventions.are_normalised(boxes))
        except (ValueError, TypeError, AttributeError) as error:
            return BoxAnnotation(problem=f"its {self.name} cannot be read as boxes ({error})")


def _stored_names(tree: Tree, part: Part, column: ObjectsColumn) -> dict[int, str]:
    """Returns the names that a part's first table gives to the classes of its objects, if it is a Parquet file."""
    text = part.patterns[0]
    if not part.table or image_names.extension(text) != ".parquet":
        return {}
    pattern = patterns.pattern(text)
    name = pattern.literal or tree.once(("first table", text), lambda: min(tree.matching(pattern), default=""))
    return base.distinct_names(table_files.class_names(tree, name, column.name, column.label))


def _class_name(value: Any, class_names: Mapping[int, str]) -> str:
    name = column_types.as_name(value)
    if not name or (class_names and not (name.isdigit() and int(name) in class_names)):
        raise ValueError(f"a box has the class {value!r}")
    return class_names[int(name)] if class_names else base.label_name(name)


def objects_columns(schema: pa.Schema) -> Iterator[ObjectsColumn]:
    """Yields the columns whose cells have boxes."""
    for field in schema:
        kind = getattr(field.type, "value_type", field.type)
        names = [inner.name for inner in kind] if pa.types.is_struct(kind) else []
        box, label, crowd = (
            next(iter(columns.usual(names, one)), None) for one in (_BOX_NAMES, _CLASS_NAMES, ("iscrowd",))
        )
        if box:
            yield ObjectsColumn(field.name, box, label, crowd)


def objects_column(schema: pa.Schema, spec: Boxes) -> ObjectsColumn:
    """Returns the column of objects that a part means. In a chunk whose cells are all empty, it has no fields."""
    name = next(iter(spec.columns), "objects")
    found = next((one for one in objects_columns(schema) if one.name == name), None)
    if name not in schema.names or not (found or "null" in str(schema.field(name).type)):
        raise UsageError(f"The recipe's boxes are in the column {name!r}, which holds no objects with a bbox.")
    return found or ObjectsColumn(name, _BOX_NAMES[0], None, None)
