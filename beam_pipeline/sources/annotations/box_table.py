"""A table with a row for each box."""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from beam_pipeline.options import TABLE_FLAGS
from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice, flag
from beam_pipeline.sources.annotations import conventions, documents
from beam_pipeline.sources.annotations.documents import Entry
from beam_pipeline.sources.annotations.reader import AnnotationSet
from beam_pipeline.sources.annotations.scope import Scope
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.table import column_types, columns, group_hints, roles, table_files
from beam_pipeline.sources.table.column_types import names_in
from shardmill.targets import number
from shardmill.targets.boxes import Box, BoxAnnotation
from shardmill.text import abbreviate

# The names of the four columns, and what the numbers are.
_FORMS = {
    "xyxy": (
        "xmin ymin xmax ymax, x1 y1 x2 y2, x0 y0 x1 y1, left top right bottom, roix1 roiy1 roix2 roiy2, "
        "bboxx1 bboxy1 bboxx2 bboxy2"
    ),
    "cxcywh": "xcenter ycenter w h, xcenter ycenter width height, cx cy w h, centerx centery width height",
    "xywh": (
        "bboxx bboxy bboxwidth bboxheight, bboxx bboxy bboxw bboxh, x y w h, xmin ymin w h, x y width height, "
        "left top width height"
    ),
}
_WITHOUT_HEADER = [f"column_{place}" for place in range(2, 7)]
_IMAGE_NAMES = (*columns.PATH_NAMES, "imagename", "imageid", "img", "imgname", "frame", "id", "name")
_SIZE_NAMES = (("imagewidth", "imgwidth", "width"), ("imageheight", "imgheight", "height"))
_CLASS_ID_NAMES = ("categoryid", "classid", "labelid", "catid", "cls", "column6")
_CROWD_NAMES, _YES = ("iscrowd", "isgroupof"), ("1", "true")
_DECIMAL_COMMA = re.compile(r"-?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?")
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
    crowd: str | None = None


@dataclasses.dataclass
class BoxTable(documents.DocumentReader):
    """Rows of one image need not be neighbours. A row with no numbers stands for an image with no objects."""

    columns: dict[str, Columns]  # By table.
    encoding: str

    title, supported_flags = "boxes in a table", (*TABLE_FLAGS, "box_format")

    @property
    def declares_its_format(self) -> bool:
        return all(len(self.columns[name].box) == 4 for name in self.documents)

    def settings(self) -> object:
        return self.title  # The entries hold all that the columns decide.

    def entries(self, tree: Tree, document: str) -> Iterator[Entry]:
        found, images = self.columns[document], dict[str, Entry]()
        for chunk in table_files.read(tree, document, self.encoding):
            about = (
                names_in(chunk, name) for name in (found.image, found.label, found.split, found.group, found.crowd)
            )
            sizes = zip(*(names_in(chunk, name) for name in found.size or (None, None)), strict=True)
            for name, label, split, group, crowd, size, cells in zip(
                *about, sizes, _box_cells(chunk, found), strict=True
            ):
                subset = roles.subset_named(split, found.split, tree.path(document))
                entry = images.setdefault(name, Entry(name, BoxAnnotation([]), subset, group))
                try:
                    if (entry.subset, entry.group) != (subset, group):
                        raise ValueError("they differ in their split or their group")
                    entry.annotation.stated_size = conventions.stated_size(*map(_with_point, size))
                    if any(cell.lower() not in ("", "nan") for cell in cells):
                        entry.annotation.boxes.append(
                            _box(label if found.label else _ONE_CLASS, cells, found.form, crowd)
                        )
                except (ValueError, OverflowError) as error:
                    entry.annotation.problem = f"its rows in {document} cannot be read ({error})"
        boxes = [box for entry in images.values() for box in entry.annotation.boxes]
        is_relative = conventions.are_normalised(boxes)
        for entry in images.values():
            entry.annotation.is_relative = is_relative
            yield entry


def _with_point(cell: str) -> str:
    """Returns a number with a decimal point in place of a decimal comma."""
    return cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def _box_cells(chunk: pa.Table, found: Columns) -> Iterator[list[str]]:
    if len(found.box) == 1:
        return (re.findall(r"[^\s,;\[\]()]+", cell) for cell in names_in(chunk, found.box[0]))
    return map(list, zip(*(map(_with_point, names_in(chunk, name)) for name in found.box), strict=True))


def _box(label: str, cells: list[str], form: str, crowd: str) -> Box:
    if not label:
        raise ValueError("a box has no class")
    return conventions.box(base.label_name(label), list(map(float, cells)), form, crowd.lower() in _YES)


def _box_columns(first: pa.Table) -> tuple[list[str], str] | None:
    names = first.column_names
    for form, spellings in _FORMS.items():
        for spelling in map(str.split, spellings.split(",")):
            if len(found := columns.usual(names, spelling)) == 4:
                return found, form
    if names[1:] == _WITHOUT_HEADER and all(any(map(_is_number, names_in(first, name))) for name in names[1:5]):
        return names[1:5], "xyxy"
    cell = columns.usual(names, ("bbox", "box"))[:1]
    rows = _box_cells(first, Columns("", cell, "", None, [], None, None)) if cell else ()
    return (cell, "xywh") if any(len(cells) == 4 and all(map(_is_number, cells)) for cells in rows) else None


def _is_number(cell: str) -> bool:
    return number.is_plain(_with_point(cell))


def _columns(where: str, first: pa.Table, sample: InputSample) -> Columns | None:
    options = sample.options

    def given(name: str) -> str | None:
        value = getattr(options, name)
        return columns.named(first, name, value) if value not in (None, "none") else None

    box, form = _box_columns(first) or ([], "")
    image = given("path_column") or [*columns.usual(first.column_names, _IMAGE_NAMES), *first.column_names][0]
    if not box or image in box:
        return None
    free = [
        name for name in first.column_names if name not in (image, *box) and column_types.could_be_names(first[name])
    ]
    size = [name for spellings in _SIZE_NAMES for name in columns.usual(free, spellings)[:1]]
    split = (
        given("split_column")
        if options.split_column
        else next((one for one in free if roles.are_subsets(first, one)), None)
    )
    crowd = next(iter(columns.usual(free, _CROWD_NAMES)), None)
    free = [name for name in free if name not in (*size, split, given("group"), crowd)]
    found = Columns(
        image, box, conventions.chosen(sample, form), None, size if len(size) == 2 else [], split, given("group"), crowd
    )
    if options.label_column == _ONE_CLASS and _ONE_CLASS not in first.column_names:
        return found
    label = (
        given("label_column")
        or roles.usual_label(first, free)
        or next(iter(columns.usual(free, ("name", "type"))), None)
    )
    texts = [name for name in free if not all(map(_is_number, filter(None, names_in(first, name))))]
    if not (label or texts):
        label = next(iter(columns.usual(free, _CLASS_ID_NAMES)), None)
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
    return found._replace(label=label)


def find(scope: Scope) -> AnnotationSet | None:
    """Returns the tables that have the columns of a box, and name images."""
    tree, options = scope.sample.tree, scope.sample.options
    reader, found, unused = BoxTable({}, {}, options.table_encoding), [], []
    for name, first in documents.tables(scope):
        if not (own := _columns(tree.path(name), first, scope.sample)):
            continue
        reader.columns[name] = own
        if document := documents.located(scope, name, {one.name: one.subset for one in reader.entries(tree, name)}):
            found.append(document)
            unused += [one for one in first.column_names if one not in (*own, *own.box, *own.size, "unnamed")]
    result, unused = documents.chosen(found, reader), list(dict.fromkeys(unused))
    forms = {reader.columns[name].form for name in reader.documents}
    reader.box_format = forms.pop() if len(forms) == 1 else None
    groups = [flag("group", name) for name in unused if group_hints.looks_like_group_column(name) and options.may_group]
    hint = f" {groups[0]} would keep the images of each in one split." if groups else ""
    return result and result._replace(
        warnings=[f"These columns are not stored: {abbreviate(unused)}.{hint}"] if unused else []
    )
