"""Decides how to read a table: the roles of its columns, their types, and its own split."""

import itertools
import os
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from beam_pipeline.options import BuildOptions
from beam_pipeline.sources import base
from beam_pipeline.sources.location import Location
from beam_pipeline.sources.table import chunking, column_types, delimited, table_files
from beam_pipeline.sources.table.roles import Roles
from beam_pipeline.sources.table.source import TableSource
from shardmill import storage
from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import Column
from shardmill.images import image_names

PREFIX = "column_"  # For a column whose name a record's own feature has.


def find(location: Location, options: BuildOptions) -> TableSource | None:
    """The table at this location, if it is one."""
    if not (location.is_file and table_files.is_table(location.path)):
        return None
    chunks = table_files.read(location.path, options.table_encoding)
    return _surveyed(location.path, location.path, chunks, location.folder, options, dtypes={})


def from_dataframe(frame: Any, options: BuildOptions) -> TableSource:
    """The source for a pandas DataFrame. An index with a name becomes a column."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise UsageError(f"The input is a {type(frame).__name__}. Give a path or a pandas DataFrame.")
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    arrays = [table_files.to_array(str(name), values, from_pandas=True) for name, values in frame.items()]
    table = pa.table(arrays, [str(name) for name in frame.columns])
    dtypes = {str(name): str(dtype) for name, dtype in frame.dtypes.items()}
    return _surveyed("dataframe", table, chunking.of_table(table), os.getcwd(), options, dtypes)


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
    roles = Roles.find(root, first, options)
    consumed = {roles.path, roles.label, roles.split} if roles.path else set()
    is_spelled = image_names.extension(root) in table_files.DELIMITED
    types: dict[str, column_types.ColumnType] = {}
    parts: set[str] = set()
    for chunk in itertools.chain([first], chunks):
        for name, values in zip(chunk.column_names, chunk.columns, strict=True):
            if name not in consumed:
                types.setdefault(name, column_types.ColumnType(name, is_spelled)).see(values)
        chunking.check_width(root, len(types))
        if roles.split and not options.split:
            parts |= _parts(root, roles.split, set(column_types.names_in(chunk, roles.split)))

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
