"""A dataset that was built from a table, back as a pandas DataFrame."""

import os
from typing import Any

import pandas as pd

from beam_pipeline.tools import records
from shardmill.format import fields
from shardmill.format.manifest import Column, Dataset
from shardmill.text import natural_key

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
        cells = [fields.from_feature(features.get(column.feature), column) for column in manifest.columns]
        table.append((position, source, files.label(features), cells))
    table.sort(key=lambda row: row[0])
    own = {"source": [row[1] for row in table], "label": [row[2] for row in table]} if manifest.has_images else {}
    columns = {
        column.feature if own else column.name: _series([row[3][place] for row in table], column)
        for place, column in enumerate(manifest.columns)
    }
    return pd.DataFrame(own | columns)


def _series(cells: list[Any], column: Column) -> pd.Series:
    if column.is_list or column.kind == "bytes":
        return pd.Series(cells, dtype=object)
    if column.kind == "time":
        times = pd.Series(cells, dtype="datetime64[us]")
        with_zone = times.dt.tz_localize("UTC") if "," in column.dtype else times
        return with_zone.astype(column.dtype) if column.dtype.startswith("datetime64") else times
    usual = _DTYPES.get(column.kind, (None, None))[None in cells]
    return pd.Series(cells, dtype=column.dtype or usual)
