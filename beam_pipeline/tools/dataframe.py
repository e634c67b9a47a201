"""A dataset that was built from a table, back as a pandas DataFrame."""

import os
from typing import Any

import pandas as pd

from beam_pipeline.tools import records
from shardmill.format.manifest import Column, Dataset
from shardmill.text import natural_key

_CONVERTERS: dict[str, Any] = {"int": int, "bool": bool, "float": float, "text": bytes.decode, "bytes": bytes}
# Without and with missing values.
_DTYPES = {"int": ("int64", "Int64"), "bool": ("bool", "boolean"), "float": ("float64", "float64")}


def read_dataframe(data: str | os.PathLike[str], split: str | None = None) -> pd.DataFrame:
    """Returns the values, types and row order of the table that `data` was built from, all of it or one split.

    For a dataset of images it gives `source`, the name of the `label` and any other columns, ordered by source.
    """
    dataset = Dataset.open(data)
    manifest, files = dataset.manifest, records.dataset_files(dataset, split)
    table = []
    for features in files:
        source = features["source"][0].decode()
        position = source if manifest.has_images else natural_key(source)
        cells = [_cell(features.get(column.feature), column) for column in manifest.columns]
        table.append((position, source, files.label(features), cells))
    table.sort(key=lambda row: row[0])
    own = {"source": [row[1] for row in table], "label": [row[2] for row in table]} if manifest.has_images else {}
    columns = {
        column.feature if own else column.name: _series([row[3][place] for row in table], column)
        for place, column in enumerate(manifest.columns)
    }
    return pd.DataFrame(own | columns)


def _cell(values: Any, column: Column) -> Any:
    if values is None:
        return None
    converted = [_CONVERTERS[column.kind](value) for value in values]
    return converted if column.is_list else converted[0]


def _series(cells: list[Any], column: Column) -> pd.Series:
    if column.is_list or column.kind == "bytes":
        return pd.Series(cells, dtype=object)
    usual = _DTYPES.get(column.kind, (None, None))[None in cells]
    return pd.Series(cells, dtype=column.dtype or usual)
