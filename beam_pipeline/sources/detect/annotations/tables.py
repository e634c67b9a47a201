"""Tables of annotations: with a row for each box, with a column of objects, or with a column of masks."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from beam_pipeline.sources import base, words
from beam_pipeline.sources.detect import shards
from beam_pipeline.sources.detect.annotations import documents, masks
from beam_pipeline.sources.detect.annotations.documents import Document
from beam_pipeline.sources.detect.annotations.scope import Found, Scope
from beam_pipeline.sources.detect.proposals import Doubt, Proposal, boxes_or_masks, offer
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.detect.tables import image_column, image_paths, roles, selection
from beam_pipeline.sources.detect.tables.image_paths import PathPattern
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.read import fields
from beam_pipeline.sources.read.annotations import box_rows
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.edits import ONE_CLASS
from beam_pipeline.sources.recipe.parts import Boxes, Part, Texts, one_or_list
from beam_pipeline.sources.tables import column_types, columns, table_files
from beam_pipeline.sources.tables.column_types import names_in
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.targets import number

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

Annotated = tuple[str, Part]  # The column of the images, and a part with the annotations.


def _found(scope: Scope, title: str, annotated: Callable[[Scope, str, pa.Table], Annotated | None]) -> Found | None:
    found = []
    for name, first in _tables(scope):
        if not (own := annotated(scope, name, first)):
            continue
        image, part = own
        templates_found, images = _located(scope, name, first, image)
        taken = {image, *part.fields_in(first.column_names), *(part.boxes.columns if part.boxes else ())}
        split = roles.split_column(scope.sample, first, [one for one in first.column_names if one not in taken])
        part = part.but(table=patterns.escaped(name), image=templates_found, split=split and templates.of_field(split))
        found += [Document(name, selection.with_subset(part, words.subset_in_path(name)), images)] if images else []
    return documents.chosen(title, found)


def _located(scope: Scope, name: str, first: pa.Table, column: str) -> tuple[Texts, list[str]]:
    """Returns the templates for the files that a column names, and some of those files."""
    values = list(filter(None, names_in(first, column)))
    found, files = documents.located(scope, name, values)
    direct = [PathPattern(0, base.folder_of(name))]
    if (
        not found
        and all(map(storage.is_absolute, values))
        and image_paths.lead_to_files(scope.sample.tree, values, direct)
    ):
        found, files = direct, values
    return one_or_list(image_paths.as_templates(column, found)), files


def _tables(scope: Scope) -> Iterator[tuple[str, pa.Table]]:
    """Yields the name and the first chunk of each table that can be read."""
    for name in scope.documents((".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")):
        try:
            yield name, table_files.first_chunk(scope.sample.tree, name, scope.sample.dialect)
        except ShardmillError:
            if name == scope.chosen:
                raise


def of_boxes(scope: Scope) -> Found | None:
    """Returns the tables that have the columns of a box, and name images."""
    return _found(scope, "boxes in a table", _boxes)


def of_objects(scope: Scope) -> Found | None:
    """Returns the tables that name images, and have a column of objects."""
    return _found(scope, "objects in a table", _objects)


def of_masks(scope: Scope) -> Found | None:
    """Returns the tables with two columns of image files, one of which is named for masks."""
    return _found(scope, "masks that a table names", _masks)


def _objects(scope: Scope, name: str, first: pa.Table) -> Annotated | None:
    images = [one for one in columns.usual(first.column_names, columns.PATH_NAMES) if column_types.is_text(first[one])]
    objects = next(box_rows.objects_columns(first.schema), None)
    return (images[0], Part(boxes=Boxes("objects", columns=[objects.name]))) if images and objects else None


def _masks(scope: Scope, name: str, first: pa.Table) -> Annotated | None:
    starts = {one: names_in(first[:20], one) for one in first.column_names if column_types.is_text(first[one])}
    of_files = [one for one in starts if any(map(image_names.has_image_extension, starts[one]))]
    named = [one for one in of_files if words.tokens(one) & masks.OF_MASKS]
    if len(named) != 1 or len(of_files) != 2:
        return None
    image = next(one for one in of_files if one not in named)
    own = Scope(scope.sample, scope.sample.tree, within=scope.within)
    found, files = _located(own, name, first, named[0])
    are_others = files and files[:1] != _located(scope, name, first, image)[1][:1]
    return (image, Part(mask=found)) if are_others and masks.look_like_masks(scope, files) else None


def _is_number(cell: str) -> bool:
    return number.is_plain(box_rows.with_point(cell))


def convention_of(names: Sequence[str]) -> str | None:
    """Returns what the numbers in four columns are, if their names say so."""
    spelling = " ".join(map(columns.simplified, names))
    return next((form for form, spellings in _FORMS.items() if spelling in spellings.split(", ")), None)


def _box_columns(first: pa.Table) -> list[str]:
    names = first.column_names
    for spelling in ", ".join(_FORMS.values()).split(", "):
        if len(found := columns.usual(names, spelling.split())) == 4:
            return found
    if names[1:] == _WITHOUT_HEADER and all(any(map(_is_number, names_in(first, name))) for name in names[1:5]):
        return names[1:5]
    cell = columns.usual(names, ("bbox", "box"))[:1]
    rows = box_rows.box_cells(first, cell) if cell else ()
    return cell if any(len(cells) == 4 and all(map(_is_number, cells)) for cells in rows) else []


def _boxes(scope: Scope, name: str, first: pa.Table) -> Annotated | None:
    options, names, box = scope.sample.options, first.column_names, _box_columns(first)
    wanted = options.path_column if options.path_column != "none" else None
    image = (
        columns.named(names, "path_column", wanted)
        if wanted and box
        else [*columns.usual(names, _IMAGE_NAMES), *names][0]
    )
    if not box or image in box:
        return None
    free = [one for one in names if one not in (image, *box) and column_types.could_be_names(first[one])]
    size = [one for spellings in _SIZE_NAMES for one in columns.usual(free, spellings)[:1]]
    crowd = next(iter(columns.usual(free, ("iscrowd", "isgroupof"))), None)
    taken = [
        columns.simplified(one or "")
        for one in (*size, crowd, options.group, roles.split_column(scope.sample, first, free))
    ]
    free = [one for one in free if columns.simplified(one) not in taken]
    label = None if options.label_column else _class_column(scope.sample.tree.path(name), first, free)
    boxes = Boxes("columns", columns=box, size=size if len(size) == 2 else [], crowd=crowd)
    return image, Part(boxes=boxes, label=label and templates.of_field(label))


def _class_column(where: str, first: pa.Table, free: list[str]) -> str | None:
    if label := roles.usual_label(first, free) or next(iter(columns.usual(free, ("name", "type"))), None):
        return label
    texts = [name for name in free if not all(map(_is_number, filter(None, names_in(first, name))))]
    if not texts:
        return next(iter(columns.usual(free, _CLASS_ID_NAMES)), None)
    if texts[1:] or not words.tokens(texts[0]) & {"type", "class", "label", "column"}:
        offers = [
            *(offer(label_column=name) for name in texts),
            offer("gives all the boxes one class", label_column=ONE_CLASS),
        ]
        raise Doubt(f"No column of {where} is plainly the class of its boxes.", offers)
    return texts[0]


def of_parquet_shards(sample: Sample) -> Proposal | None:
    """Returns the parts for Parquet files that hold images, if those have boxes or masks."""
    if not (names := list(sample.files.containers(selection.PARQUET))):
        return None
    first, options = table_files.first_chunk(sample.tree, names[0], sample.dialect), sample.options
    held = image_column.embedded(first)
    objects = (
        next(box_rows.objects_columns(first.schema), None)
        if options.target != "mask" and not options.mask_values
        else None
    )
    named: Sequence[str] = [one for one in held[1:] if words.tokens(one) & masks.OF_MASKS and options.target != "boxes"]
    if options.label_column and options.target == "mask":
        named = [one for one in held if one == columns.named(first.column_names, "label_column", options.label_column)]
    if not (held and (objects or named)):
        return None
    if objects and named:
        raise boxes_or_masks(sample.path)
    if named[1:]:
        raise Doubt(
            f"{sample.path} has several columns of masks.", [offer(target="mask", label_column=one) for one in named]
        )
    image = next((one for one in held if one not in named), held[0])
    split = roles.split_column(sample, first, fields.names(first))
    shared = Part(image=templates.of_field(image), split=split and templates.of_field(split))
    shared = (
        shared.but(boxes=Boxes("objects", columns=[objects.name]))
        if objects
        else shared.but(mask=templates.of_field(named[0]))
    )
    parts, warnings = shards.shard_parts(sample, names)
    own = [selection.with_subset(shared.but(records=part.records), part.split or "") for part in parts]
    return shards.with_labelled_subsets(sample, Proposal(own, warnings))
