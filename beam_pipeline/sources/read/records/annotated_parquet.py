"""Parquet files of Hugging Face that hold images, with a column of objects or of masks."""

import itertools
from collections.abc import Iterator, Mapping

import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.files.tree import File
from beam_pipeline.sources.read.annotations import box_rows, conventions
from beam_pipeline.sources.read.class_files import Classes
from beam_pipeline.sources.read.records.parquet import NO_IMAGE
from beam_pipeline.sources.read.records.shards import Record, ShardReader, field_of
from beam_pipeline.sources.tables import column_types, table_files
from shardmill.targets.boxes import BoxAnnotation

_ROWS_AT_ONCE = 16


class AnnotatedParquetReader(ShardReader):
    """A row is named FILE#NUMBER."""

    kind = "parquet"

    def records(self, shard: str, number: int) -> Iterator[Record]:
        part, places = self.parts[number], itertools.count()
        names = self.roles[number].classes.names if part.classes else self._class_names(shard, number)
        with table_files.parquet(self.files.tree, shard) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                chunk = pa.Table.from_batches([batch])
                texts = {
                    name: column_types.names_in(chunk, name if column_types.could_be_names(chunk[name]) else None)
                    for name in chunk.schema.names
                }
                images, masks = (_files(chunk, field_of(one)) for one in (part.image, part.mask))
                for row, boxes in enumerate(self._boxes(chunk, number, names)):
                    own = File(f"{shard}#{next(places)}", problem="" if images[row] else NO_IMAGE)
                    found = {name: [cells[row]] for name, cells in texts.items()}
                    yield Record(own, images[row], found, boxes=boxes, mask=masks[row] or b"")

    def _boxes(self, chunk: pa.Table, number: int, names: Mapping[int, str]) -> list[BoxAnnotation | None]:
        part = self.parts[number]
        if not part.boxes:
            return [None] * len(chunk)
        column = box_rows.objects_column(chunk.schema, part.boxes)
        return [column.annotation(cell, names, conventions.numbers_of(part)) for cell in chunk[column.name].to_pylist()]

    def _class_names(self, shard: str, number: int) -> dict[int, str]:
        """Returns the names that a file gives to the classes of its objects."""
        if not (boxes := self.parts[number].boxes):
            return {}
        column = box_rows.objects_column(table_files.schema(self.files.tree, shard), boxes)
        return base.distinct_names(table_files.class_names(self.files.tree, shard, column.name, column.label))

    def _look(self) -> None:
        super()._look()
        for number, shard in {number: shard for shard, number in reversed(self.shards.items())}.items():
            if not self.parts[number].classes:
                self.roles[number].classes = Classes(self._class_names(shard, number))


def _files(chunk: pa.Table, name: str | None) -> list[bytes | None]:
    return table_files.image_bytes(column_types.column_in(chunk, name)) or [None] * len(chunk)
