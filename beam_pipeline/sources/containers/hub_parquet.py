"""Parquet files of Hugging Face that hold images, with a column of objects or of masks."""

import json
import re
from collections.abc import Iterator

import msgspec
import pyarrow as pa

from beam_pipeline.sources import base, words
from beam_pipeline.sources.advice import AmbiguousInput, Choice, flag
from beam_pipeline.sources.annotations import conventions, hub_objects, masks
from beam_pipeline.sources.containers.annotated_shards import AnnotatedShards
from beam_pipeline.sources.containers.shards import Record
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.input_sample import InputSample
from beam_pipeline.sources.table import column_types, columns, image_column, table_files
from shardmill.text import abbreviate

_SHARD = re.compile(r"\.parquet$", re.IGNORECASE)
_ROWS_AT_ONCE = 16


class HubParquet(AnnotatedShards):
    """A row is named FILE#NUMBER. Its annotation is in the column of `objects`, or else in the column `mask`."""

    kind, format_name = "parquet", "Parquet"
    supported_flags = ("label_column", "group")
    image = mask = ""
    objects: hub_objects.ObjectsColumn | None = None
    group: str | None = None

    def records(self, shard: str) -> Iterator[Record]:
        objects, number = self.objects, 0
        names = self.names_in(shard)
        with table_files.parquet(self.tree, shard) as file:
            wanted = list(filter(None, [self.image, objects.name if objects else self.mask, self.group]))
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=wanted, use_threads=False):
                chunk = pa.Table.from_batches([batch])
                if objects:
                    found = (
                        objects.annotation(cell, names, self.box_format) for cell in chunk[objects.name].to_pylist()
                    )
                    annotations = list(map(msgspec.msgpack.encode, found))
                else:
                    annotations = [mask or b"" for mask in image_column.image_bytes(chunk[self.mask])]
                images, groups = image_column.image_bytes(chunk[self.image]), column_types.names_in(chunk, self.group)
                for image, annotation, group in zip(images, annotations, groups, strict=True):
                    own = File(f"{shard}#{number}", problem="" if image else "its row holds no image, or only a path")
                    yield Record(own, image, annotation=annotation, group=group)
                    number += 1

    def names_in(self, shard: str) -> list[str]:
        """Returns the names that a file gives to the classes of its objects."""
        names = (
            table_files.class_names(self.tree, shard, [self.objects.name], self.objects.label) if self.objects else ()
        )
        return base.distinct_class_list(names)[0]


def find(sample: InputSample) -> HubParquet | None:
    """Returns the Parquet files of this input, if they hold images with boxes or masks."""
    if not (shards := sample.containers(_SHARD)):
        return None
    name, options = next(iter(shards)), sample.options
    with table_files.parquet(sample.tree, name) as file:
        first = pa.Table.from_batches(filter(None, [next(file.iter_batches(_ROWS_AT_ONCE), None)]), file.schema_arrow)
    held = image_column.embedded(first)
    objects = hub_objects.column_of(first.schema) if options.target != "mask" and not options.mask_values else None
    of_masks = [one for one in held[1:] if words.tokens(one) & masks.OF_MASKS and options.target != "boxes"]
    if options.label_column and options.target == "mask":
        of_masks = [one for one in held if one == columns.named(first, "label_column", options.label_column)]
    if not (held and (objects or of_masks)):
        return None
    if objects and of_masks:
        raise AmbiguousInput(
            f"{sample.path} has both boxes and masks.", map(Choice, ["--target=boxes", "--target=mask"])
        )
    if len(of_masks) > 1:
        choices = [Choice(f"--target=mask {flag('label_column', one)}") for one in of_masks]
        raise AmbiguousInput(f"{sample.path} has several columns of masks.", choices)

    source = HubParquet.from_shards(sample, shards)
    source.image, source.objects = next((one for one in held if one not in of_masks), held[0]), objects
    source.group = columns.named(first, "group", options.group) if options.group not in (None, "none") else None
    source.has_groups, source.mask = bool(source.group), next(iter(of_masks), "")
    taken = (source.image, source.group, objects.name if objects else source.mask, "width", "height", "image_id")
    if unused := [one for one in first.column_names if one not in taken]:
        source.warn(f"These columns are not stored: {abbreviate(unused)}.")
    if not objects:
        return source.of_masks(sample, _id_to_label(sample))
    source.box_format, source.class_list = conventions.chosen(sample, "xywh"), source.names_in(name)
    return source.of_boxes(sample)


def _id_to_label(sample: InputSample) -> dict[int, str]:
    """Returns the names of the classes of masks, from an `id2label.json` at the top of the input."""
    try:
        names = json.loads(sample.text_at(sample.tree.path("id2label.json")) or "{}")
        return {int(number): str(name) for number, name in names.items()}
    except (ValueError, AttributeError):
        raise AmbiguousInput(
            f"{sample.tree.path('id2label.json')} is not a JSON object of ids and names. Correct it."
        ) from None
