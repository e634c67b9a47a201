"""The small Arrow row that stands for one input while its bytes wait in staging."""

import enum
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

Rows: TypeAlias = pa.Table
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

# `status`. Only the first three reach the index.
PRESENT, REJECTED, REMOVED = "present", "rejected", "removed"
UNREAD = "unread"
PASSED_OVER = "passed over"  # Not an image; `reason` holds its extension.
LABEL_FOLDER = "label folder"  # Lets the summary name a folder that turns out to be empty.
SUPERSEDED = "superseded"  # An earlier row whose picture is still present.

# `age`
NOW, LAST_VERSION, JUST_GONE, LONG_GONE = range(4)


class Conflict(enum.IntFlag):
    """`conflicts`. The values are stored in the index."""

    duplicate = 1
    two_labels = 2
    picture_in_two_splits = 4
    group_in_two_splits = 8
    moved = 16


_TEXT, _INT = pa.string(), pa.int64()
INDEX_SCHEMA = pa.schema(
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
    }
)
SCHEMA = pa.schema(
    [
        *INDEX_SCHEMA,
        ("number", _INT),  # The position in a table or a binary set.
        ("age", _INT),
        ("change", _TEXT),
        ("unit", _TEXT),  # Rows with one unit get one split.
        ("key", _INT),  # The position in the shuffled order.
        # A new payload lies in a staging file. An unchanged one is still at `place` in the earlier `shard`.
        ("payload_file", _TEXT),
        ("payload_offset", _INT),
        ("values_file", _TEXT),  # A table's other columns.
        ("values_offset", _INT),
        ("values_size", _INT),
    ]
)


def new(count: int, **columns: Any) -> Rows:
    """Rows from lists, arrays or single values. Other columns are empty or zero."""
    blank = {_TEXT: pa.repeat("", count), _INT: pa.repeat(0, count)}
    return put(pa.table([blank[field.type] for field in SCHEMA], schema=SCHEMA), **columns)


def put(table: Rows, **columns: Any) -> Rows:
    for name, values in columns.items():
        field = SCHEMA.field(name)
        if isinstance(values, str | int):
            values = pa.repeat(values, len(table))
        elif not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, field.type)
        table = table.set_column(SCHEMA.get_field_index(name), field, values)
    return table


def concat(tables: Iterable[Rows]) -> Rows:
    return pa.concat_tables([SCHEMA.empty_table(), *tables])


def having(table: Rows, column: str, *values: str | int) -> Mask:
    return pc.is_in(table[column], pa.array(values, SCHEMA.field(column).type)).to_numpy()


def partition(table: Rows, mask: Mask) -> tuple[Rows, Rows]:
    return table.filter(mask), table.filter(~mask)


def slices(table: Rows, numbers: NDArray[Any]) -> Iterator[Rows]:
    """Cuts wherever the rows' numbers, which must ascend, change."""
    _, starts, lengths = np.unique(numbers, return_index=True, return_counts=True)
    return map(table.slice, starts, lengths)


def ordered(table: Rows, *columns: str) -> Rows:
    return table.sort_by([(name, "ascending") for name in columns])


def tuples(table: Rows, *columns: str) -> Iterable[tuple[Any, ...]]:
    return zip(*(table[name].to_pylist() for name in columns), strict=True)


def joined(table: Rows, *columns: str) -> pa.ChunkedArray:
    """Several columns as one string for each row."""
    return pc.binary_join_element_wise(*(table[name].cast(_TEXT) for name in columns), "\0")


def look_up(table: Rows, other: Rows, *columns: str) -> tuple[Mask, Rows]:
    """For each row, the first row of `other` that is equal in these columns: whether there is one, and it."""
    places = pc.index_in(joined(table, *columns), joined(other, *columns).combine_chunks())
    return places.is_valid().to_numpy(), concat([other, new(1)]).take(places.fill_null(len(other)))


def or_else(first: pa.ChunkedArray, *others: pa.ChunkedArray) -> pa.ChunkedArray:
    """For each row, the first text that is not empty."""
    return pc.if_else(pc.equal(first, ""), or_else(*others), first) if others else first


def counts(column: pa.ChunkedArray) -> dict[Any, int]:
    found = pc.value_counts(column)
    return dict(zip(found.field("values").to_pylist(), found.field("counts").to_pylist(), strict=True))


def hash_bytes(data: bytes) -> int:
    """63 bits, to fit a signed column."""
    return xxhash.xxh3_64_intdigest(data) >> 1


def hashes(texts: Sequence[str], seed: int = 0) -> Ints:
    """Spreads texts evenly over 63 bits. Splits and order rest on it, so changing it changes every first build."""
    digest = xxhash.xxh3_64_intdigest
    return np.array([digest(text.encode(), seed) >> 1 for text in texts], np.int64)


def hash_range(keys: Ints, ranges: int) -> Ints:
    """Which of several equal ranges each hash lies in."""
    return ((keys >> 31) * ranges) >> 32


def serialise(table: Rows) -> bytes:
    batch = pa.concat_batches(table.to_batches()).serialize()
    return batch.size.to_bytes(8, "little") + pa.compress(batch, "lz4", asbytes=True)


def deserialise(data: bytes) -> Rows:
    batch = pa.decompress(memoryview(data)[8:], int.from_bytes(data[:8], "little"), "lz4")
    return pa.Table.from_batches([pa.ipc.read_record_batch(batch, SCHEMA)])
