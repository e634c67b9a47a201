"""The stored fields of some records, as columns for a file of predictions."""

from collections.abc import Collection

import pyarrow as pa

from shardmill.format import examples, fields, record_lookup
from shardmill.format.manifest import Dataset


def read(dataset: Dataset, rows: pa.Table, taken: Collection[str]) -> dict[pa.Field, pa.Array]:
    """Returns a column for each field, with a value for each row of the index. None has one of the `taken` names."""
    columns = fields.in_predictions(dataset.manifest.columns, taken)
    cells: dict[str, list[object]] = {column.feature: [] for column in columns}
    for features in map(examples.decode, record_lookup.read(dataset, rows) if columns else ()):
        for column in columns:
            cells[column.feature].append(fields.from_feature(features.get(column.feature), column))
    return {field: pa.array(cells[column.feature], field.type) for column, field in columns.items()}
