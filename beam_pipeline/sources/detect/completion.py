"""Fills in what a part leaves unsaid about its files' contents, such as what a mask's values mean.

The stored recipe then says it, so that it cannot change with a later night's sample.
"""

import posixpath
import re
from collections.abc import Sequence
from typing import Any

from beam_pipeline.sources import base
from beam_pipeline.sources.detect import box_numbers, class_names, mask_values, shards
from beam_pipeline.sources.detect.annotations import tables
from beam_pipeline.sources.detect.proposals import Doubt
from beam_pipeline.sources.detect.sample import Sample
from beam_pipeline.sources.detect.tables import image_column, roles
from beam_pipeline.sources.files import patterns
from beam_pipeline.sources.read import class_files, fields, opening
from beam_pipeline.sources.read.annotations import conventions, mask_coding
from beam_pipeline.sources.read.reader import Reader
from beam_pipeline.sources.read.records.tfrecords import DatasetReader
from beam_pipeline.sources.read.table import TableReader
from beam_pipeline.sources.recipe import templates
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.tables import table_files
from shardmill.errors import UsageError
from shardmill.options import as_list
from shardmill.targets import tags

_FILES_SAMPLED, _MASKS_OPENED = 40, 200


def completed(sample: Sample, parts: Sequence[Part]) -> tuple[list[Part], list[Doubt]]:
    """Returns whole parts, and warnings. Raises Doubt where the sample does not show what is meant."""
    for step in (_with_record_roles, _with_classes, _with_mask_values, _with_box_numbers, _with_separator):
        parts = step(sample, parts, opening.unprepared(sample.files, parts, sample.options))
    unnamed = any(part.boxes and part.boxes.format == "yolo" and not part.classes for part in parts)
    warning = Doubt("No data.yaml or classes.txt names the classes, so they are named by their numbers.")
    return list(parts), [warning] * unnamed


def carried_over(part: Part, stored: Sequence[Part]) -> Part:
    """Returns a part with what was filled in when an earlier version read the same files."""
    for one in stored:
        if (one.patterns, one.annotation_files, one.label) == (part.patterns, part.annotation_files, part.label):
            part = part.but(
                **{
                    key: getattr(part, key) or getattr(one, key)
                    for key in ("mask_values", "separator", "keep_decimals")
                }
            )
            part = (
                part.with_boxes(numbers=part.boxes.numbers or one.boxes.numbers) if part.boxes and one.boxes else part
            )
    return part


def _with_record_roles(sample: Sample, parts: Sequence[Part], reader: Reader[Any]) -> Sequence[Part]:
    """The label of a record, and the image of a Parquet file's row, are under their usual names."""
    if not parts[0].records:
        return parts
    lacks_label = any(part.label is None and not part.has_labels for part in parts)
    name, label, image = next(iter(reader.matching_files())), None, None
    if name.endswith(".parquet"):
        first = table_files.first_chunk(sample.tree, name, sample.dialect)
        image, label = next(iter(image_column.embedded(first)), None), roles.usual_label(first, first.column_names)
        if not image and not parts[0].image:
            raise UsageError(
                f"No column of {name} holds images. If one names them, give it as table, and not as records."
            )
    elif lacks_label:
        label = "label" if reader.kind in ("idx", "cifar") else shards.label_field(sample, parts)
    found = [part.but(image=part.image or image and templates.of_field(image)) for part in parts]
    return [
        part.but(label=templates.of_field(label) if label else "")
        if part.label is None and not part.has_labels
        else part
        for part in found
    ]


def _with_classes(sample: Sample, parts: Sequence[Part], reader: Reader[Any]) -> Sequence[Part]:
    def find(number: int, part: Part) -> str | None:
        if part.records:
            shard = next((name for name, own in reader.matching_files().items() if own == number), None)
            is_named = isinstance(reader, DatasetReader) or not (part.has_labels and shard)
            return None if is_named else class_names.of_records(sample, part, reader.kind, shard or "")
        form = part.boxes.format if part.boxes else None
        if not (part.mask or form == "yolo" or form == "labelme" and reader.target.name == "mask"):
            return None
        name = class_names.of_annotations(
            Sample(reader.files, sample.options), part, (one.name for one in reader.sampled_annotations(number))
        )
        return name and posixpath.relpath(f"/{name}", f"/{reader.files.within}")

    found = [
        part if part.classes or part.colours else part.but(classes=find(number, part))
        for number, part in enumerate(parts)
    ]
    # Of the folders of subsets, one may have the names for all.
    shared = next((part.classes for part in found if part.classes and part.records), None)
    return [part.but(classes=part.classes or shared) if part.split and part.has_labels else part for part in found]


def _with_mask_values(sample: Sample, parts: Sequence[Part], reader: Reader[Any]) -> Sequence[Part]:
    if not parts[0].mask:
        return parts
    parts = [
        part.but(mask_values=part.mask_values or ("nonzero" if _has_several_masks(part) else None)) for part in parts
    ]
    if all(part.mask_values and not part.mask_values[0].isdigit() for part in parts):
        return parts
    examples = [one for number in range(len(parts)) for one in reader.sampled_annotations(number)]
    chosen = [*base.sample_evenly(examples, mask_coding.MASKS_SAMPLED), *examples[:_MASKS_OPENED]]
    masks = mask_coding.sampled(one.annotation() for one in chosen)
    if any(part.mask_values for part in parts) and mask_values.are_coloured(masks):
        raise UsageError(f"--mask_values is for grey masks, and those of {sample.path} are in colour.")
    own = (class_files.of_part(part, reader.files.tree, sample.options.table_encoding) for part in reader.parts)
    return [
        part.but(mask_values=part.mask_values or mask_values.find(sample.path, masks, classes))
        for part, classes in zip(parts, own, strict=True)
    ]


def _has_several_masks(part: Part) -> bool:
    """A wildcard for the extension alone stands for one file."""
    known = [name for text in part.patterns for name in patterns.pattern(text).fields]
    return any(
        templates.has_wildcards(text.removesuffix(".*"), known) for text in as_list(part.mask) if not part.records
    )


def _with_box_numbers(sample: Sample, parts: Sequence[Part], reader: Reader[Any]) -> Sequence[Part]:
    found, is_declared = [], True
    for number, part in enumerate(parts):
        boxes = part.boxes
        if boxes and boxes.format == "yolo":
            part = _with_keypoints(sample, part, reader, number)
        elif boxes and boxes.format == "columns" and not boxes.numbers:
            form = tables.box_columns(reader.sampled_fields(number).select(boxes.columns))[1]
            part, is_declared = (
                part.with_boxes(numbers=form or ("xyxy" if boxes.columns[1:] else "xywh")),
                bool(boxes.columns[1:]),
            )
        elif boxes and boxes.format in ("coco", "objects"):
            is_declared = boxes.format == "coco"
        found.append(part)
    open_ones = [
        number
        for number, part in enumerate(parts)
        if part.boxes and not part.boxes.numbers and part.boxes.format in ("yolo", "coco", "columns", "objects")
    ]
    if open_ones and reader.target.name == "boxes":
        reader = opening.unprepared(sample.files, found, sample.options)
        alike = [
            number
            for number in open_ones
            if conventions.numbers_of(found[number]) == conventions.numbers_of(found[open_ones[0]])
        ]
        sampled = (one for number in alike for one in reader.sampled_boxes(number))
        sized = (
            (boxes, boxes.stated_size if all(boxes.stated_size) or boxes.is_relative else conventions.size_of(image()))
            for boxes, image in sampled
        )
        box_numbers.check(sample.path, sized, conventions.numbers_of(found[open_ones[0]]), is_declared)
    return [
        part.with_boxes(numbers=conventions.numbers_of(part))
        if number in open_ones and part.boxes and part.boxes.format != "yolo"
        else part
        for number, part in enumerate(found)
    ]


def _with_keypoints(sample: Sample, part: Part, reader: Reader[Any], number: int) -> Part:
    examples = base.sample_evenly(list(reader.sampled_annotations(number)), _FILES_SAMPLED)
    lines = box_numbers.yolo_lines(base.text_of(one.annotation(), "replace") for one in examples)
    name, numbers = reader.parts[number].classes, part.boxes and part.boxes.numbers
    is_configured = (
        isinstance(name, str)
        and name.endswith((".yaml", ".yml"))
        and "kpt_shape" in class_files.configuration(reader.files.tree, name)
    )
    if is_configured or (numbers in conventions.FORMATS and len(set(map(len, lines))) == 1 and len(lines[0]) > 5):
        return part.with_boxes(keypoints=True)
    if not (numbers or reader.target.name == "mask" or part.boxes and part.boxes.keypoints):
        box_numbers.refuse_keypoints(sample.path, lines)
    return part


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
