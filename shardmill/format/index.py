"""A version's index: one Parquet row for each input. It is also the memory of which split each picture is in."""

import enum
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format import upgrade
from shardmill.format.manifest import Dataset

# The values of `status`.
PRESENT, REJECTED, DROPPED, REMOVED = "present", "rejected", "dropped", "removed"


class Conflict(enum.IntFlag):
    """The bits of `conflicts`."""

    duplicate = 1
    two_labels = 2
    picture_in_two_splits = 4
    group_in_two_splits = 8
    moved = 16
    near_duplicate = 32
    parted_by_groups = 64
    in_cut_chain = 128


class Flag(enum.IntFlag):
    """The bits of `flags`, which mark images that a person should look at."""

    blank = 1
    very_dark = 2
    tiny = 4
    oddly_shaped = 8


_TEXT, _INT = pa.string(), pa.int64()
# docs/format.md describes each column.
SCHEMA = pa.schema(
    {
        "source": _TEXT,
        "size": _INT,
        "stamp": _INT,
        "digest": _TEXT,
        "label": _TEXT,
        "group": _TEXT,
        "split": _TEXT,
        "shard": _TEXT,
        "place": _INT,
        "status": _TEXT,
        "reason": _TEXT,
        "conflicts": _INT,
        "height": _INT,
        "width": _INT,
        "channels": _INT,
        "encoding": _TEXT,
        "payload_size": _INT,
        "payload_hash": _INT,
        "values_hash": _INT,
        "origin": _TEXT,
        "deep_bits": _INT,
        "original_width": _INT,
        "original_height": _INT,
        "likeness": pa.binary(),
        "darkest": _INT,
        "brightest": _INT,
        "set": _TEXT,
        "flags": _INT,
        "input_label": _TEXT,
        "kept_instead": _TEXT,
    }
)


def write(file: IO[bytes], table: pa.Table) -> None:
    """Writes one file of an index, from a table that has at least the index's columns."""
    table = table.select(SCHEMA.names)
    # A dictionary of values that hardly repeat would only cost time.
    repeating = [
        name for name in SCHEMA.names if name not in ("source", "stamp", "digest", "place", "payload_hash", "likeness")
    ]
    pq.write_table(table, file, compression="zstd", use_dictionary=repeating, write_page_checksum=True)


def read(path: str, columns: Sequence[str] | None = None) -> pa.Table:
    """One file of an index, with today's columns whichever release wrote it."""
    wanted = pa.schema([SCHEMA.field(name) for name in columns or SCHEMA.names])
    try:
        file = pq.ParquetFile(pa.BufferReader(storage.read(path)), page_checksum_verification=True)
        table = file.read([name for name in wanted.names if name in file.schema_arrow.names])
    except (OSError, pa.ArrowException) as error:
        raise ShardmillError(
            f"The index file {path} cannot be read ({error}). It records each picture's split: restore it from a "
            "backup, or build into a new folder."
        ) from None
    return upgrade.columns(table, wanted)


def records(dataset: Dataset, columns: Sequence[str]) -> Iterator[pa.Table]:
    """These columns of the rows that stand for records, one file of the index at a time."""
    for part in dataset.manifest.index:
        table = read(dataset.path(part), ["status", *columns])
        yield table.filter(pc.equal(table["status"], PRESENT)).select(columns)


def split_rows(dataset: Dataset, split: str | None, columns: Sequence[str]) -> pa.Table:
    """These columns of all the records of one split, or of every split, in the order of their shards."""
    tables = records(dataset, list(dict.fromkeys([*columns, "split"])))
    return pa.concat_tables(
        (table.filter(pc.equal(table["split"], split)) if split else table).select(columns) for table in tables
    )


def label_ids(rows: pa.Table, labels: list[str]) -> np.ndarray:
    """The position of each row's label among these labels."""
    return pc.index_in(rows["label"], pa.array(labels, pa.string())).to_numpy().astype(np.int64)
