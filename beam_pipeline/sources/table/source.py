"""A table: of image paths with labels, or a plain one whose rows are the records."""

import dataclasses
import hashlib
import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline.sources import base, reading
from beam_pipeline.sources.table import chunking, column_types, table_files
from beam_pipeline.sources.table.column_types import column_in, names_in
from beam_pipeline.sources.table.roles import Roles
from beam_pipeline.staging import rows
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.row_types import ListedRow, Status
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.format.manifest import Column
from shardmill.images import image_names

_FILES_PER_TASK = 2048


class StagedChunk(NamedTuple):
    """A task: a file in staging that holds the table's rows from number `start` on."""

    name: str
    start: int


@dataclasses.dataclass
class TableSource(base.Source[StagedChunk]):
    """`file` is the table's path, or a DataFrame's content until that has been staged."""

    kind = "table"
    root: str
    file: str | pa.Table
    encoding: str
    image_root: str
    roles: Roles
    splits: dict[str, str]
    columns: list[Column] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.has_images, self.has_labels = bool(self.roles.path), bool(self.roles.label)
        self.has_own_split = bool(self.splits)

    def staged(self, staging: Staging) -> "TableSource":
        if isinstance(self.file, str):
            return self
        with staging.create() as (name, file), pq.ParquetWriter(file, self.file.schema) as writer:
            for chunk in chunking.of_table(self.file):
                writer.write_table(chunk)
        return dataclasses.replace(self, file=staging.path(name))

    def tasks(self, staging: Staging) -> Iterator[StagedChunk]:
        """Streams the table once, and leaves its chunks in staging for the workers."""
        start = 0
        for chunk in table_files.read(self.file, self.encoding):
            for batch in chunk.to_batches(_FILES_PER_TASK if self.has_images else None):
                with staging.create() as (name, file), pa.ipc.new_stream(file, batch.schema) as stream:
                    stream.write_batch(batch)
                yield StagedChunk(name, start)
                start += len(batch)

    def scan(self, task: StagedChunk, staging: Staging) -> Iterator[Rows]:
        name, start = task
        chunk = pa.ipc.open_stream(storage.read(staging.path(name))).read_all()
        labels = [base.label_name(label) for label in names_in(chunk, self.roles.label)]
        parts = (base.PART_NAMES.get(split.lower(), "") for split in names_in(chunk, self.roles.split))
        table = ListedRow.new(
            len(chunk),
            position=np.arange(len(chunk)) + start,
            label=labels,
            group=[base.label_name(group) for group in names_in(chunk, self.roles.group)],
            split=[self.splits.get(part, "") for part in parts],
        )
        values = self._packed_values(chunk)
        if values:
            table = _with_values(table, values, staging)
        own_names = [f"{posixpath.basename(self.root)}#{number}" for number in range(start, start + len(chunk))]
        problems = ["its label is empty" if self.has_labels and not label else "" for label in labels]
        if self.has_images:
            table = self._with_files(table, names_in(chunk, self.roles.path), own_names, problems)
        else:
            table = rows.put(table, source=own_names, digest=_row_digests(chunk))
        usable = Status.UNREAD if self.has_images else Status.PRESENT
        yield rows.put(table, reason=problems, status=[Status.REJECTED if problem else usable for problem in problems])

    def read(self, table: Rows) -> Iterator[base.Image]:
        return reading.read_files(self.image_root, table, others_may_be_there=False)

    def details(self) -> dict[str, Any]:
        return {"image_root": self.image_root} if self.has_images else {}

    def _packed_values(self, chunk: pa.Table) -> list[bytes]:
        is_spelled = image_names.extension(self.root) in table_files.DELIMITED
        columns = [
            column_types.stored_values(column_in(chunk, column.name), column.kind, column.is_list, is_spelled)
            for column in self.columns
        ]
        return [msgpack.packb(row) for row in zip(*columns, strict=True)]

    def _with_files(self, table: Rows, paths: list[str], own_names: list[str], problems: list[str]) -> Rows:
        """Looks up each row's file, and notes in `problems` if there is none."""

        def look(source: str) -> storage.Entry | None:
            path = reading.locate(self.image_root, source)
            return storage.at(path).stat(path) if source and "\0" not in source else None

        sources = [_tidy(path) for path in paths]
        found = list(storage.at(reading.locate(self.image_root, sources[0])).each(look, sources))
        for row, (source, entry) in enumerate(zip(sources, found, strict=True)):
            if not source:
                problems[row] = "its path is empty"
            elif not entry:
                problems[row] = f"there is no file at {reading.locate(self.image_root, source)} (see --image_root)"
        return rows.put(
            table,
            source=[source or own_name for source, own_name in zip(sources, own_names, strict=True)],
            size=[entry.size if entry else 0 for entry in found],
            stamp=[entry.stamp if entry and not problem else 0 for entry, problem in zip(found, problems, strict=True)],
        )


def _row_digests(chunk: pa.Table) -> list[str]:
    """Hashes the cells as text, so that a row keeps its split when a new row changes a column's type."""
    names = sorted(chunk.column_names)
    # One row at a time, since bytes take several times their size as text.
    cells = zip(*(map(column_types.as_name, chunk[name].to_pylist()) for name in names), strict=True)
    filled = ([pair for pair in zip(names, row, strict=True) if pair[1]] for row in cells)
    return [hashlib.sha256(msgpack.packb(row)).hexdigest() for row in filled]


def _tidy(path: str) -> str:
    path = path.replace("\\", "/")
    return path if not path or "://" in path else posixpath.normpath(path)


def _with_values(table: Rows, values: list[bytes], staging: Staging) -> Rows:
    """Cells can be large, so like images they wait in staging."""
    sizes = np.array([len(row) for row in values])
    with staging.create() as (name, file):
        file.writelines(values)
    hashes = [rows.hash_bytes(row) for row in values]
    return rows.put(
        table, values_file=name, values_offset=sizes.cumsum() - sizes, values_size=sizes, values_hash=hashes
    )
