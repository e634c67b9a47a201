"""Fetches particular records of a dataset, by the `shard` and `place` of their rows in the index."""

import contextlib
import itertools
from collections.abc import Iterator

import pyarrow as pa

from shardmill.format import tfrecord
from shardmill.format.manifest import Dataset

COLUMNS = ["shard", "place"]


def read(dataset: Dataset, rows: pa.Table) -> Iterator[bytes]:
    """Yields the serialised record of each row. The rows must be in the index's order, so that a shard is read once."""
    places = zip(rows["shard"].to_pylist(), rows["place"].to_pylist(), strict=True)
    for shard, together in itertools.groupby(places, lambda place: place[0]):
        wanted = {place for _, place in together}
        last = max(wanted)
        with contextlib.closing(tfrecord.read(dataset.path(shard))) as records:
            for place in range(last + 1):
                if (record := next(records, None)) is None:
                    raise tfrecord.DamagedFile(dataset.path(shard), f"it ends before record {place}")
                if place in wanted:
                    yield record
