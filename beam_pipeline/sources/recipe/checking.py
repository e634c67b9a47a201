"""Finds the mistakes in a part that show without a look at the input."""

from collections.abc import Callable, Iterator

from beam_pipeline.options import mask_values
from beam_pipeline.sources import words
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.recipe import regexes, templates
from beam_pipeline.sources.recipe.parts import BY_FOLDER, ORIGINS, ROW_FORMATS, Boxes, Part
from shardmill import storage
from shardmill.options import as_list

_ROLES = {"input", "label", "split", "group", "rename", "classes", "separator", "class_id", "store", "as_text"}
_ROLES |= {"mask", "mask_values", "colours", "boxes"}
_OF_FILES = _ROLES | {"join", "regex", "image_root", "split_lists", "group_copies", "label_columns", "keep_decimals"}
_KEYS = {
    "files": _OF_FILES | {"exclude"},
    "table": _OF_FILES | {"image", "delimiter", "header", "digest"},
    "records": _ROLES | {"exclude", "join", "image", "label_columns", "keep_decimals", "transposed"},
    "saved_labels": {"input", "group"},
}


def problems(part: Part) -> Iterator[str]:
    """Yields words that follow "Part 2 of the recipe" for each mistake."""
    given = [key for key in part.__struct_fields__ if getattr(part, key)]
    if len(origins := [key for key in ORIGINS if key in given]) != 1:
        yield f"has {' and '.join(origins) or 'no items'}. Give it exactly one of the keys files, table and records."
        return
    for key in sorted(set(given) - _KEYS[part.origin] - {part.origin}):
        yield f"has the key {key}, which does not apply to {part.origin}. Delete it."
    yield from _of_syntax(part)
    yield from _of_paths(part)
    for one, other in (("mask", "boxes"), ("label", "label_columns"), ("mask", "label")):
        if one in given and other in given:
            yield f"has both {one} and {other}, and an image has one kind of label. Delete one."
    for key, text in part.templates_by_key() if part.records else ():
        if key in ("image", "mask") and not templates.only_field(text):
            yield f'has {key}: {text}. For records, give the one field that holds it, as in {key}: "{{{key}}}".'
    if part.table and part.is_annotated and not part.image:
        yield 'has boxes or a mask, and no image. Add one, such as image: "images/{file}".'
    for delimiter in filter(None, [part.delimiter, *(one.delimiter for one in part.join)]):
        if len(delimiter) != 1:
            yield f'has the delimiter {delimiter!r}. Give one character, such as ";", " " or "\\t".'
    for split in filter(None, [part.split, *part.split_lists.values()]):
        if "{" not in split and not (words.is_subset(split) or split == part.split == BY_FOLDER):
            yield f'has the split {split!r}. Give train, eval or test, or a field in braces, such as "{{{split}}}".'
    if part.boxes:
        yield from _of_boxes(part, part.boxes)


def _of_syntax(part: Part) -> Iterator[str]:
    checks: list[tuple[str, str | None, Callable[[str], object]]] = [
        *((part.origin, text, patterns.pattern) for text in part.patterns),
        *(("exclude", text, patterns.pattern) for text in as_list(part.exclude)),
        *((key, text, patterns.pattern) for key, text in part.templates_by_key()),
        *(("split_lists", text, templates.references) for text in part.split_lists.values()),
        ("regex", part.regex, regexes.fields),
        ("mask_values", part.mask_values, mask_values),
    ]
    for key, text, check in checks:
        try:
            if text:
                check(text)
        except ValueError as error:
            yield f"has {key}: {text}, which is not valid: {'expected ' * (key == 'mask_values')}{error}."


def _of_paths(part: Part) -> Iterator[str]:
    paths = {
        part.origin: part.patterns,
        "image": as_list(part.image),
        "mask" if part.mask else "boxes.file": part.annotation_files,
        "join": [one.table for one in part.join],
        "split_lists": list(part.split_lists),
    }
    for key, path in ((key, path) for key, found in paths.items() for path in found):
        if storage.is_absolute(path) or ".." in path.split("/"):
            yield (
                f"has {key}: {path}, which leaves the input. Paths start at the input, so make that a folder which "
                "holds them all. For images that lie elsewhere, give their folder as image_root."
            )


def _of_boxes(part: Part, boxes: Boxes) -> Iterator[str]:
    allowed = {"files": ("voc", "yolo", "coco", "labelme", "cvat"), "records": ("objects", "tfrecord")}
    allowed["table"] = (*allowed["files"], *ROW_FORMATS)
    if boxes.format not in allowed.get(part.origin, ()):
        yield f"has boxes of the format {boxes.format}. With {part.origin}, give {', '.join(allowed[part.origin])}."
    elif boxes.format in allowed["files"] and not boxes.file:
        yield 'has boxes with no file. Add one, such as file: "annotations/{name}.xml".'
    elif boxes.format == "columns" and (len(boxes.columns) not in (1, 4) or len(boxes.size) not in (0, 2)):
        yield "has boxes in columns. Name four columns, or one with four numbers in a cell, and two for any size."
    if part.label and boxes.format != "columns":
        yield f"has a label, and boxes of the format {boxes.format} have classes of their own. Delete the label."
