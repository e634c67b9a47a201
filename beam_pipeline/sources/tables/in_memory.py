"""A DataFrame or the rows of a Beam collection as an input. They wait in staging as Parquet files."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.tables import chunking, table_files
from beam_pipeline.sources.tables.table_files import RowsTree
from beam_pipeline.staging.files import Staging
from shardmill.errors import UsageError

COLLECTION, DATAFRAME = "the collection", "dataframe"
COLLECTION_FILES = "rows-*.parquet"
DTYPE = b"dtype"  # In the metadata of a DataFrame's column: what pandas calls its type.
_ROW_GROUP_ROWS = 1024


class StagedRows(NamedTuple):
    """The paths of the files, in order, and the folder that the rows' relative paths start from."""

    files: list[str]
    working_folder: str


def as_dict(row: Any) -> dict[str, Any]:
    """Returns the cells of a dict, a beam.Row or a named tuple, by column."""
    cells = row._asdict() if hasattr(row, "_asdict") else row
    if not isinstance(cells, Mapping):
        raise UsageError(
            f"An element is the {type(row).__name__} {row!r:.60}. Give dicts or beam.Rows with the columns of an input "
            'table, such as {"path": ..., "label": ...}.'
        )
    return {str(name): cell for name, cell in cells.items()}


def stage(staging: Staging, rows: Iterable[dict[str, Any]]) -> str:
    """Writes rows to a file, in an order that follows from their content, and returns its path."""
    ordered = sorted(rows, key=repr)
    names = dict.fromkeys(name for row in ordered for name in row)
    cells = {name: [row.get(name) for row in ordered] for name in names}
    table = pa.table({name: table_files.to_array(name, values, from_pandas=True) for name, values in cells.items()})
    with staging.create() as (name, file):
        pq.write_table(table, file, _ROW_GROUP_ROWS)
    return staging.path(name)


def as_input(data: Any, output: str) -> Input:
    """Returns StagedRows or a pandas DataFrame as an input. An index with a name becomes a column."""
    if isinstance(data, StagedRows):
        tables = {f"rows-{number}.parquet": path for number, path in enumerate(data.files)}
        return Input(COLLECTION, RowsTree(data.working_folder, output, dict(tables)), next(iter(tables)))
    import pandas as pd

    if not isinstance(data, pd.DataFrame):
        raise UsageError(f"The input is a {type(data).__name__}. Give a path or a pandas DataFrame.")
    if any(name is not None for name in data.index.names):
        data = data.reset_index(allow_duplicates=True)
    arrays = [table_files.to_array(str(name), values, from_pandas=True) for name, values in data.items()]
    kinds = zip(data.columns, arrays, data.dtypes, strict=True)
    schema = pa.schema(pa.field(str(name), array.type, metadata={DTYPE: str(dtype)}) for name, array, dtype in kinds)
    return Input(DATAFRAME, RowsTree(os.getcwd(), output, {DATAFRAME: pa.table(arrays, schema=schema)}), DATAFRAME)


def staged(files: Input, staging: Staging) -> Input:
    """Returns an input with its DataFrame, if it is one, moved from this process's memory to staging."""
    if not (isinstance(files.tree, RowsTree) and isinstance(frame := files.tree.tables.get(DATAFRAME), pa.Table)):
        return files
    with staging.create() as (name, file), pq.ParquetWriter(file, frame.schema) as writer:
        for chunk in chunking.split_table(frame):
            writer.write_table(chunk)
    return dataclasses.replace(files, tree=dataclasses.replace(files.tree, tables={DATAFRAME: staging.path(name)}))
