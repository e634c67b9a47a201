"""Fills in what a part leaves unsaid about its files' contents, such as what a mask's values mean.

The stored recipe then says it, so that it cannot change with a later night's sample.
"""

import collections
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from beam_pipeline.sources import base
from beam_pipeline.sources.detect import box_numbers, class_names, mask_values, shards
from beam_pipeline.sources.detect.annotations import tables
from beam_pipeline.sources.detect.proposals import Doubt
from beam_pipeline.sources.detect.sample import YAML, Sample
from beam_pipeline.sources.detect.tables import image_column, roles
from beam_pipeline.sources.read import class_files, fields, opening
from beam_pipeline.sources.read.annotations import conventions, mask_coding
from beam_pipeline.sources.read.reader import Reader
from beam_pipeline.sources.read.records.tfrecords import DatasetReader
from beam_pipeline.sources.read.table import TableReader
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import HAVE_NUMBERS, Part
from beam_pipeline.sources.tables import table_files
from shardmill.errors import UsageError
from shardmill.targets import tags

_FILES_SAMPLED = 40
_CARRIED_OVER = ("mask_values", "separator", "keep_decimals")


def completed(sample: Sample, parts: Sequence[Part]) -> tuple[list[Part], list[Doubt]]:
    """Returns whole parts, and warnings. Raises Doubt where the sample does not show what is meant."""
    steps = (_with_record_roles, _with_classes, _with_mask_values, _with_keypoints, _with_box_numbers, _with_separator)
    for step in steps:
        parts = step(sample, parts, opening.unprepared(sample.files, parts, sample.options))
    are_numbered = any(part.boxes_format == "yolo" and not part.classes for part in parts)
    warning = Doubt("No data.yaml or classes.txt names the classes, so they are named by their numbers.")
    return list(parts), [warning] if are_numbered else []


def carried_over(part: Part, stored: Sequence[Part]) -> Part:
    """Returns a part with what was filled in when an earlier version read the same files."""
    for one in stored:
        if (one.patterns, one.annotation_files, one.label) == (part.patterns, part.annotation_files, part.label):
            part = part.but(**{key: getattr(part, key) or getattr(one, key) for key in _CARRIED_OVER})
            if part.boxes and one.boxes:
                part = part.with_boxes(numbers=part.boxes.numbers or one.boxes.numbers)
    return part


def _with_record_roles(sample: Sample, parts: Sequence[Part], reader: Reader[Any]) -> Sequence[Part]:
    """The label of a record, and the image of a Parquet file's row, are under their usual names."""
    if not (parts[0].records and (names := list(reader.matching_files()))):
        return parts
    name, image = names[0], None
    lack_labels = [part.label is None and not part.has_labels for part in parts]
    if name.endswith(".parquet"):
        first = table_files.first_chunk(sample.tree, name, sample.dialect)
        image, label = next(iter(image_column.embedded(first)), None), roles.usual_label(first, first.column_names)
        if not (image or parts[0].image):
            raise UsageError(f"No column of {name} holds images. If one names them, give the file as a table.")
    else:
        is_binary = reader.kind in ("idx", "cifar")
        label = "label" if is_binary or not any(lack_labels) else shards.label_field(sample, parts)
    image, label = image and templates.of_field(image), templates.of_field(label) if label else ""
    return [
        part.but(image=part.image or image, label=label if lacks else part.label)
        for part, lacks in zip(parts, lack_labels, strict=True)
    ]


def _with_classes(sample: Sample, parts: Sequence[Part], reader: Reader[Any]) -> Sequence[Part]:
    found = [
        part if part.classes or part.colours else part.but(classes=_file_of_classes(sample, reader, number))
        for number, part in enumerate(parts)
    ]
    # Of the folders of subsets, one may have the names for all.
    shared = next((part.classes for part in found if part.classes and part.records), None)
    return [part.but(classes=part.classes or shared) if part.split and part.has_labels else part for part in found]


def _file_of_classes(sample: Sample, reader: Reader[Any], number: int) -> str | None:
    part = reader.parts[number]
    if part.records and part.has_labels and not isinstance(reader, DatasetReader):
        shard = next((name for name, own in reader.matching_files().items() if own == number), None)
        return shard and class_names.of_records(sample, part, reader.kind, shard)
    draws_shapes = part.boxes_format == "labelme" and reader.target.name == "mask"
    needs_ids = part.mask or part.boxes_format == "yolo" or draws_shapes
    if part.records or not needs_ids:
        return None
    files = (one.name for one in reader.sampled_annotations(number))
    name = class_names.of_annotations(Sample(reader.files, sample.options), part, files)
    return name and posixpath.relpath(f"/{name}", f"/{reader.files.within}")


def _with_mask_values(sample: Sample, parts: Sequence[Part], reader: Reader[Any]) -> Sequence[Part]:
    if not parts[0].mask:
        return parts
    parts = [
        part.but(mask_values=part.mask_values or ("nonzero" if _has_several_masks(part) else None)) for part in parts
    ]
    if all(part.mask_values and not part.mask_values[0].isdigit() for part in parts):
        return parts
    examples = [one for number in range(len(parts)) for one in reader.sampled_annotations(number)]
    masks = mask_coding.sampled(examples, lambda one: one.annotation())
    if any(part.mask_values for part in parts) and mask_values.are_coloured(masks):
        raise UsageError(f"--mask_values is for grey masks, and those of {sample.path} are in colour.")
    own = (class_files.of_part(part, reader.files.tree, sample.options.table_encoding) for part in reader.parts)
    return [
        part.but(mask_values=part.mask_values or mask_values.find(sample.path, masks, classes))
        for part, classes in zip(parts, own, strict=True)
    ]


def _has_several_masks(part: Part) -> bool:
    """A wildcard for the extension alone stands for one file."""
    files = part.annotation_files if part.mask else []
    return any(templates.has_wildcards(text.removesuffix(".*"), part.captured_fields) for text in files)


def _with_keypoints(sample: Sample, parts: Sequence[Part], reader: Reader[Any]) -> Sequence[Part]:
    """The numbers after a YOLO box are a polygon, unless a configuration or the stated `numbers` say otherwise."""
    found = list(parts)
    for number, part in enumerate(reader.parts):
        if not part.boxes or part.boxes.format != "yolo" or part.boxes.keypoints:
            continue
        examples = base.sample_evenly(list(reader.sampled_annotations(number)), _FILES_SAMPLED)
        lines = box_numbers.yolo_lines(base.text_of(one.annotation(), "replace") for one in examples)
        are_long_and_alike = len(set(map(len, lines))) == 1 and len(lines[0]) > 5
        is_yaml = isinstance(part.classes, str) and part.classes.endswith(YAML)
        settings = class_files.configuration(reader.files.tree, str(part.classes)) if is_yaml else {}
        if "kpt_shape" in settings or (are_long_and_alike and part.boxes.numbers in conventions.FORMATS):
            found[number] = parts[number].with_boxes(keypoints=True)
        elif are_long_and_alike and not part.boxes.numbers and reader.target.name == "boxes":
            box_numbers.refuse_keypoints(sample.path, lines)
    return found


def _with_box_numbers(sample: Sample, parts: Sequence[Part], reader: Reader[Any]) -> Sequence[Part]:
    """Takes the convention of the format or of the columns' names, and checks it against the images."""
    found, unstated = list(parts), collections.defaultdict(list)
    for number, part in enumerate(parts):
        boxes = part.boxes
        if not boxes or boxes.numbers or boxes.format not in HAVE_NUMBERS:
            continue
        numbers = conventions.numbers_of(part)
        if boxes.format == "columns":
            numbers = tables.convention_of(boxes.columns) or ("xyxy" if boxes.columns[1:] else "xywh")
        found[number] = part if boxes.format == "yolo" else part.with_boxes(numbers=numbers)
        is_declared = boxes.format in ("yolo", "coco") or len(boxes.columns) == 4
        unstated[numbers, is_declared].append(number)
    reader = opening.unprepared(sample.files, found, sample.options)
    for (numbers, is_declared), alike in unstated.items() if reader.target.name == "boxes" else ():
        box_numbers.check(
            sample.path, (one for number in alike for one in reader.sampled_boxes(number)), numbers, is_declared
        )
    return found


def _with_separator(sample: Sample, parts: Sequence[Part], reader: Reader[Any]) -> Sequence[Part]:
    """Spaces divide tags only in a column that has no other separator, so `sea lion, seal` is two."""
    if not (
        reader.target.name == "tags" and isinstance(reader, TableReader) and parts[0].label and not parts[0].separator
    ):
        return parts
    separator = None
    for table, (number, _) in enumerate(reader.tables):
        for items in reader.items(table):
            cells = [] if reader.roles[number].are_lists(items) else fields.rendered(items, parts[number].label)
            if any(re.search(tags.PUNCTUATION, cell) or tags.is_written_list(cell) for cell in cells):
                return [part.but(separator=",;|") for part in parts]
            separator = ",;| " if any(" " in cell for cell in cells) else separator
    return [part.but(separator=separator) for part in parts]
