"""A table: of image paths with labels, or a plain one whose rows are the records."""

import dataclasses
import hashlib
import itertools
import os
import posixpath
from collections.abc import Iterable, Iterator
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline import rows
from beam_pipeline.options import BuildOptions
from beam_pipeline.rows import Rows
from beam_pipeline.sources import base, delimited, table_files, table_roles, table_types
from beam_pipeline.sources.table_roles import Roles
from beam_pipeline.staging import Staging
from shardmill import image_names, storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.manifest import Column

PREFIX = "column_"  # For a column whose name a record's own feature has.
_FILES_PER_TASK = 2048


@dataclasses.dataclass
class TableSource(base.Source):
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

    def detached(self, staging: Staging) -> "TableSource":
        if isinstance(self.file, str):
            return self
        with staging.create() as (name, file):
            pq.write_table(self.file, file, row_group_size=base.CHUNK_ROWS)
        return dataclasses.replace(self, file=staging.path(name))

    def tasks(self, staging: Staging) -> Iterator[tuple[str, int]]:
        """Streams the table once, and leaves its chunks in staging for the workers."""
        start = 0
        for chunk in table_files.read(self.file, self.encoding):
            for batch in chunk.to_batches(_FILES_PER_TASK if self.has_images else None):
                with staging.create() as (name, file), pa.ipc.new_stream(file, batch.schema) as stream:
                    stream.write_batch(batch)
                yield name, start
                start += len(batch)

    def scan(self, task: tuple[str, int], staging: Staging) -> Iterator[Rows]:
        name, start = task
        chunk = pa.ipc.open_stream(storage.read(staging.path(name))).read_all()
        labels = [base.label_name(label) for label in _names(chunk, self.roles.label)]
        parts = (base.PART_NAMES.get(split.lower(), "") for split in _names(chunk, self.roles.split))
        table = rows.new(
            len(chunk),
            number=np.arange(len(chunk)) + start,
            label=labels,
            group=[base.label_name(group) for group in _names(chunk, self.roles.group)],
            split=[self.splits.get(part, "") for part in parts],
        )
        values = self._packed_values(chunk)
        if values:
            table = _with_values(table, values, staging)
        own_names = [f"{posixpath.basename(self.root)}#{number}" for number in range(start, start + len(chunk))]
        problems = ["its label is empty" if self.has_labels and not label else "" for label in labels]
        if self.has_images:
            table = self._with_files(table, _names(chunk, self.roles.path), own_names, problems)
        else:
            table = rows.put(table, source=own_names, digest=_row_digests(chunk))
        usable = rows.UNREAD if self.has_images else rows.PRESENT
        yield rows.put(table, reason=problems, status=[rows.REJECTED if problem else usable for problem in problems])

    def read(self, table: Rows) -> Iterator[base.Image]:
        return base.read_files(self.image_root, table, others_may_be_there=False)

    def _packed_values(self, chunk: pa.Table) -> list[bytes]:
        is_spelled = image_names.extension(self.root) in table_files.DELIMITED
        columns = [
            table_types.stored_values(_column(chunk, column.name), column.kind, column.is_list, is_spelled)
            for column in self.columns
        ]
        return [msgpack.packb(row) for row in zip(*columns, strict=True)]

    def _with_files(self, table: Rows, paths: list[str], own_names: list[str], problems: list[str]) -> Rows:
        """Adds to `problems`."""

        def look(source: str) -> storage.Entry | None:
            path = base.locate(self.image_root, source)
            return storage.at(path).stat(path) if source and "\0" not in source else None

        sources = [_tidy(path) for path in paths]
        found = list(storage.at(base.locate(self.image_root, sources[0])).each(look, sources))
        for row, (source, entry) in enumerate(zip(sources, found, strict=True)):
            if not source:
                problems[row] = "its path is empty"
            elif not entry:
                problems[row] = f"there is no file at {base.locate(self.image_root, source)} (see --image_root)"
        return rows.put(
            table,
            source=[source or own_name for source, own_name in zip(sources, own_names, strict=True)],
            size=[entry.size if entry else 0 for entry in found],
            stamp=[entry.stamp if entry and not problem else 0 for entry, problem in zip(found, problems, strict=True)],
        )


def _row_digests(chunk: pa.Table) -> list[str]:
    """Of the cells as text, so that a row keeps its split when a new row changes a column's type."""
    names = sorted(chunk.column_names)
    cells = zip(*(_names(chunk, name) for name in names), strict=True)
    filled = ([pair for pair in zip(names, row, strict=True) if pair[1]] for row in cells)
    return [hashlib.sha256(msgpack.packb(row)).hexdigest() for row in filled]


def _tidy(path: str) -> str:
    path = path.replace("\\", "/")
    return path if not path or "://" in path else posixpath.normpath(path)


def _column(chunk: pa.Table, name: str | None) -> pa.ChunkedArray:
    """A chunk of JSON Lines may lack a column altogether."""
    return chunk[name] if name in chunk.column_names else pa.chunked_array([pa.nulls(len(chunk))])


def _names(chunk: pa.Table, name: str | None) -> list[str]:
    return table_types.as_names(_column(chunk, name))


def _with_values(table: Rows, values: list[bytes], staging: Staging) -> Rows:
    """Cells can be large, so like images they wait in staging."""
    sizes = np.array([len(row) for row in values])
    with staging.create() as (name, file):
        file.writelines(values)
    hashes = [rows.hash_bytes(row) for row in values]
    return rows.put(
        table, values_file=name, values_offset=sizes.cumsum() - sizes, values_size=sizes, values_hash=hashes
    )


def is_table(name: str) -> bool:
    return image_names.extension(name) in table_files.EXTENSIONS


def find(location: base.Location, options: BuildOptions) -> TableSource | None:
    if not (location.is_file and is_table(location.path)):
        return None
    chunks = table_files.read(location.path, options.table_encoding)
    return _surveyed(location.path, location.path, chunks, location.folder, options, dtypes={})


def from_dataframe(frame: Any, options: BuildOptions) -> TableSource:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise UsageError(f"The input is a {type(frame).__name__}. Give a path or a pandas DataFrame.")
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    arrays = [table_files.to_array(str(name), values, from_pandas=True) for name, values in frame.items()]
    table = pa.table(arrays, [str(name) for name in frame.columns])
    dtypes = {str(name): str(dtype) for name, dtype in frame.dtypes.items()}
    return _surveyed("dataframe", table, [table], os.getcwd(), options, dtypes)


def _surveyed(
    root: str,
    file: str | pa.Table,
    chunks: Iterable[pa.Table],
    folder: str,
    options: BuildOptions,
    dtypes: dict[str, str],
) -> TableSource:
    """Streams the table once before the job starts, since a column's type depends on all of its values."""
    chunks = filter(len, chunks)
    first = next(chunks, None)
    if first is None:
        raise ShardmillError(f"{root} has no rows. A table needs a header line and at least one row below it.")
    roles = table_roles.find(root, first, options)
    consumed = {roles.path, roles.label, roles.split} if roles.path else set()
    is_spelled = image_names.extension(root) in table_files.DELIMITED
    types: dict[str, table_types.ColumnType] = {}
    parts: set[str] = set()
    for chunk in itertools.chain([first], chunks):
        for name in chunk.column_names:
            if name not in consumed:
                types.setdefault(name, table_types.ColumnType(name, is_spelled)).see(chunk[name])
        if roles.split and not options.split:
            parts |= _parts(root, roles.split, set(_names(chunk, roles.split)))

    own_features = {"source", *(["label"] if roles.label else []), *(base.IMAGE_FEATURES if roles.path else [])}
    columns = []
    for name, found in types.items():
        feature = name
        while feature in own_features or (feature != name and feature in types):
            feature = PREFIX + feature
        columns.append(Column(name, feature, found.kind or "text", found.is_list, dtypes.get(name, "")))
    warnings = [warning for found in types.values() if (warning := found.warning())]
    image_root = storage.normalise(options.image_root) if options.image_root else folder
    return TableSource(root, file, options.table_encoding, image_root, roles, base.own_splits(parts), columns, warnings)


def _parts(root: str, column: str, values: set[str]) -> set[str]:
    for value in sorted(values):
        if value.lower() not in (*base.PART_NAMES, delimited.UNASSIGNED, ""):
            raise ShardmillError(
                f"Column {column!r} of {root} has the value {value!r}, which is not train, validation or test. "
                "Correct it, or give --split_column=none to keep the column as a feature."
            )
    return {base.PART_NAMES[value.lower()] for value in values if value.lower() in base.PART_NAMES}
