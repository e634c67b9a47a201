"""A table with a row for each box."""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from beam_pipeline.options import TABLE_FLAGS, BuildOptions
from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice, flag
from beam_pipeline.sources.annotations import documents
from beam_pipeline.sources.annotations.documents import Entry
from beam_pipeline.sources.annotations.reader import AnnotationSet
from beam_pipeline.sources.annotations.scope import Scope
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.table import column_types, columns, group_hints, roles, table_files
from beam_pipeline.sources.table.column_types import names_in
from shardmill.errors import ShardmillError
from shardmill.targets import number
from shardmill.targets.boxes import Box, BoxAnnotation
from shardmill.text import abbreviate

# The names of the four columns, and what the numbers are.
_FORMS = {
    "corners": (
        "xmin ymin xmax ymax, x1 y1 x2 y2, x0 y0 x1 y1, left top right bottom, roix1 roiy1 roix2 roiy2, "
        "bboxx1 bboxy1 bboxx2 bboxy2"
    ),
    "centre and size": "xcenter ycenter w h, xcenter ycenter width height, cx cy w h, centerx centery width height",
    "corner and size": (
        "bboxx bboxy bboxwidth bboxheight, bboxx bboxy bboxw bboxh, x y w h, xmin ymin w h, x y width height, "
        "left top width height"
    ),
}
_WITHOUT_HEADER = [f"column_{place}" for place in range(2, 7)]
_IMAGE_NAMES = (*columns.PATH_NAMES, "imagename", "imageid", "img", "imgname", "frame", "id", "name")
_SIZE_NAMES = (("imagewidth", "imgwidth", "width"), ("imageheight", "imgheight", "height"))
_ONE_CLASS = "object"


class Columns(NamedTuple):
    """Which columns hold what. `box` is four columns, or one with four numbers in each cell."""

    image: str
    box: list[str]
    form: str
    label: str | None
    size: list[str]
    split: str | None
    group: str | None


@dataclasses.dataclass
class BoxTable(documents.DocumentReader):
    """Rows of one image need not be neighbours. A row with no numbers stands for an image with no objects."""

    columns: dict[str, Columns]  # By table.
    encoding: str

    title, table_flags = "boxes in a table", TABLE_FLAGS

    def entries(self, tree: Tree, document: str) -> Iterator[Entry]:
        found, images = self.columns[document], dict[str, Entry]()
        for chunk in table_files.read(tree, document, self.encoding):
            about = (names_in(chunk, name) for name in (found.image, found.label, found.split, found.group))
            sizes = zip(*(names_in(chunk, name) for name in found.size or (None, None)), strict=True)
            for name, label, split, group, size, cells in zip(*about, sizes, _box_cells(chunk, found), strict=True):
                entry = images.setdefault(
                    name, Entry(name, BoxAnnotation([]), words.PARTS.get(split.lower(), ""), group)
                )
                try:
                    if (entry.part, entry.group) != (words.PARTS.get(split.lower(), ""), group):
                        raise ValueError("they differ in their split or their group")
                    entry.annotation.stated_size = round(float(size[0] or 0)), round(float(size[1] or 0))
                    if any(cell.lower() not in ("", "nan") for cell in cells):
                        entry.annotation.boxes.append(_box(label if found.label else _ONE_CLASS, cells, found.form))
                except (ValueError, OverflowError) as error:
                    entry.annotation.problem = f"its rows in {document} cannot be read ({error})"
        boxes = [box for entry in images.values() for box in entry.annotation.boxes]
        is_relative = sum(max(box[1:5]) <= 1.5 for box in boxes) * 2 > len(boxes)
        for entry in images.values():
            entry.annotation.is_relative = is_relative
            yield entry


def _box_cells(chunk: pa.Table, found: Columns) -> Iterator[list[str]]:
    if len(found.box) == 1:
        return (re.findall(r"[^\s,;\[\]()]+", cell) for cell in names_in(chunk, found.box[0]))
    return map(list, zip(*(names_in(chunk, name) for name in found.box), strict=True))


def _box(label: str, cells: list[str], form: str) -> Box:
    if not label:
        raise ValueError("a box has no class")
    x, y, third, fourth = map(float, cells)
    if form == "centre and size":
        x, y = x - third / 2, y - fourth / 2
    right, bottom = (third, fourth) if form == "corners" else (x + third, y + fourth)
    return Box(base.label_name(label), x, y, right, bottom)


def _box_columns(where: str, first: pa.Table) -> tuple[list[str], str] | None:
    names = first.column_names
    for form, spellings in _FORMS.items():
        for spelling in map(str.split, spellings.split(",")):
            if len(found := columns.usual(names, spelling)) == 4:
                return found, form
    if names[1:] == _WITHOUT_HEADER and all(any(map(number.is_plain, names_in(first, name))) for name in names[1:5]):
        return names[1:5], "corners"
    cell = columns.usual(names, ("bbox", "box"))[:1]
    rows = _box_cells(first, Columns("", cell, "", None, [], None, None)) if cell else ()
    boxes = [list(map(float, cells)) for cells in rows if len(cells) == 4 and all(map(number.is_plain, cells))]
    if boxes and sum(box[2] < box[0] or box[3] < box[1] for box in boxes) * 20 <= len(boxes):
        raise ShardmillError(
            f"The numbers in column {cell[0]!r} of {where} could be two corners, or a corner and a size. Put them in "
            "four columns called xmin, ymin, xmax and ymax, or x, y, w and h."
        )
    return (cell, "corner and size") if boxes else None


def _columns(where: str, first: pa.Table, options: BuildOptions) -> Columns | None:
    def given(name: str) -> str | None:
        value = getattr(options, name)
        return columns.named(first, name, value) if value not in (None, "none") else None

    box, form = _box_columns(where, first) or ([], "")
    image = given("path_column") or next(iter(columns.usual(first.column_names, _IMAGE_NAMES)), None)
    if not (box and image):
        return None
    free = [
        name for name in first.column_names if name not in (image, *box) and column_types.could_be_names(first[name])
    ]
    size = [name for spellings in _SIZE_NAMES for name in columns.usual(free, spellings)[:1]]
    split = (
        given("split_column")
        if options.split_column
        else next((one for one in free if roles.are_parts(first, one)), None)
    )
    free = [name for name in free if name not in (*size, split, given("group"))]
    if options.label_column == _ONE_CLASS and _ONE_CLASS not in first.column_names:
        return Columns(image, box, form, None, size if len(size) == 2 else [], split, given("group"))
    label = (
        given("label_column")
        or roles.usual_label(first, free)
        or next(iter(columns.usual(free, ("name", "type"))), None)
    )
    texts = [name for name in free if not all(map(number.is_plain, filter(None, names_in(first, name))))]
    if not label and texts:
        (label, *others), named = (
            texts,
            [name for name in texts if words.tokens(name) & {"type", "class", "label", "column"}],
        )
        if others or not named:
            choices = [Choice(flag("label_column", name)) for name in texts]
            raise AmbiguousInput(
                f"No column of {where} is plainly the class of its boxes.",
                [*choices, Choice(f"--label_column={_ONE_CLASS}", "gives all the boxes one class")],
            )
    return Columns(image, box, form, label, size if len(size) == 2 else [], split, given("group"))


def find(scope: Scope) -> AnnotationSet | None:
    """Returns the tables that have the columns of a box, and name images."""
    tree, options = scope.sample.tree, scope.sample.options
    reader, found, unused = BoxTable({}, {}, options.table_encoding), [], []
    for name in scope.documents((".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")):
        try:
            first = next(filter(len, table_files.read(tree, name, options.table_encoding)), None)
        except ShardmillError:
            if name == scope.chosen:
                raise
            continue
        if first is None or not (own := _columns(tree.path(name), first, options)):
            continue
        reader.columns[name] = own
        if document := documents.located(scope, name, {one.name: one.part for one in reader.entries(tree, name)}):
            found.append(document)
            unused += [one for one in first.column_names if one not in (*own, *own.box, *own.size, "unnamed")]
    result, unused = documents.chosen(found, reader), list(dict.fromkeys(unused))
    groups = [flag("group", name) for name in unused if group_hints.looks_like_group_column(name) and options.may_group]
    hint = f" {groups[0]} would keep the images of each in one split." if groups else ""
    return result and result._replace(
        warnings=[f"These columns are not stored: {abbreviate(unused)}.{hint}"] if unused else []
    )
