"""`tf.train.Example`s to and from columns, by tfx-bsl and without TensorFlow."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from tfx_bsl.coders import example_coder

from shardmill.format.manifest import Column

_ARROW_TYPES = {"int64": pa.int64(), "float": pa.float32(), "bytes": pa.large_binary()}


def encode(single: Mapping[str, pa.Array], columns: Sequence[Column], values: Sequence[list[Any]]) -> list[bytes]:
    """Serialised Examples. `single` has features with one value for each record.

    `values` has each record's table row, with None where missing.
    """
    features = {name: _one_each(array) for name, array in single.items()}
    encoder = example_coder.RecordBatchToExamplesEncoder()
    if not columns:
        return encoder.encode(pa.record_batch(features))

    # tfx-bsl writes a null as a feature with no value, so records are encoded with just the columns they have.
    alike: dict[tuple[int, ...], list[int]] = collections.defaultdict(list)
    for record, row in enumerate(values):
        alike[tuple(place for place, value in enumerate(row) if value is not None)].append(record)
    encoded = [b""] * len(values)
    for places, records in alike.items():
        batch = {name: array.take(records) for name, array in features.items()}
        for place in places:
            column = columns[place]
            cells = [values[record][place] if column.is_list else [values[record][place]] for record in records]
            batch[column.feature] = pa.array(cells, pa.large_list(_ARROW_TYPES[column.stored_as]))
        for record, example in zip(records, encoder.encode(pa.record_batch(batch)), strict=True):
            encoded[record] = example
    return encoded


def _one_each(values: pa.Array) -> pa.Array:
    stored = values.cast(pa.large_binary()) if values.type == pa.string() else values
    return pa.LargeListArray.from_arrays(np.arange(len(values) + 1), stored)


def decode(example: bytes) -> dict[str, Any]:
    """Each feature's values as an array. Raises RuntimeError for what is not an Example."""
    return example_coder.ExampleToNumpyDict(example)
