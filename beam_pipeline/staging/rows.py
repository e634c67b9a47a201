"""Operations on tables of rows, whatever their type."""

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


def blank(schema: pa.Schema, count: int) -> Rows:
    """Returns rows in which every value is empty or zero."""
    columns = {kind: pa.repeat(pa.scalar(0 if kind == pa.int64() else "", kind), count) for kind in set(schema.types)}
    return pa.table([columns[kind] for kind in schema.types], schema=schema)


def put(table: Rows, **columns: Any) -> Rows:
    """Returns the table with these columns replaced, each by a list, an array or a single value."""
    for name, values in columns.items():
        field = table.schema.field(name)
        if isinstance(values, str | int):
            values = pa.repeat(pa.scalar(values, field.type), len(table))
        elif not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, field.type)
        table = table.set_column(table.schema.get_field_index(name), field, values)
    return table


def update(table: Rows, changes: list[dict[str, Any]]) -> Rows:
    """Returns the table with some cells replaced. `changes` has a dict of new values for each row."""
    names = sorted(set().union(*changes))
    new = pa.Table.from_pylist(changes, pa.schema([table.schema.field(name) for name in names]))
    return put(table, **{name: pc.coalesce(new[name], table[name]) for name in names})


def concat(first: Rows, *others: Rows) -> Rows:
    """Returns tables of one type, as one."""
    return pa.concat_tables([first, *others])


def isin(table: Rows, column: str, *values: str | bytes | int) -> Mask:
    """Returns a mask of the rows that have one of these values in the column."""
    return pc.is_in(table[column], pa.array(values, table[column].type)).to_numpy()


def are_empty(table: Rows, *columns: str) -> Mask:
    """Returns a mask of the rows in which all these columns of text or bytes are empty."""
    return np.logical_and.reduce([pc.binary_length(table[name]).to_numpy() == 0 for name in columns])


def select(table: Rows, column: str, *values: str | int) -> Rows:
    """Returns the rows that have one of these values in the column."""
    mask = isin(table, column, *values)
    return table if mask.all() else table.filter(mask)


def partition(table: Rows, mask: Mask) -> tuple[Rows, Rows]:
    """Returns the rows that the mask chooses, and the others."""
    if mask.all() or not mask.any():  # The usual case, in which nothing needs to be copied.
        return table[: mask.sum()], table[mask.sum() :]
    return table.filter(mask), table.filter(~mask)


def slices(table: Rows, numbers: NDArray[Any]) -> Iterator[Rows]:
    """Cuts the table wherever `numbers`, which has an ascending value for each row, changes."""
    _, starts, lengths = np.unique(numbers, return_index=True, return_counts=True)
    return map(table.slice, starts, lengths)


def ordered(table: Rows, *columns: str) -> Rows:
    """Returns the rows in ascending order of these columns."""
    return table.sort_by([(name, "ascending") for name in columns])


def tuples(table: Rows, *columns: str) -> Iterable[tuple[Any, ...]]:
    """Returns these columns of each row, as Python values."""
    return zip(*(table[name].to_pylist() for name in columns), strict=True)


def joined(table: Rows, *columns: str) -> pa.ChunkedArray:
    """Returns several columns as one string for each row."""
    return pc.binary_join_element_wise(*(table[name].cast(pa.string()) for name in columns), "\0")


def has_match(table: Rows, other: Rows, *columns: str) -> Mask:
    """Returns a mask of the rows that equal some row of `other` in these columns."""
    return pc.is_in(joined(table, *columns), joined(other, *columns).combine_chunks()).to_numpy()


def shares_key(keys: pa.ChunkedArray, chosen: Mask) -> Mask:
    """Returns a mask of the rows that have the key of some chosen row."""
    return pc.is_in(keys, keys.filter(chosen).combine_chunks()).to_numpy()


def look_up(table: Rows, other: Rows, *columns: str) -> tuple[Mask, Rows]:
    """Matches each row with the first row of `other` that is equal in these columns.

    Gives which rows have a match, and the matches themselves, with a blank row where there is none.
    """
    places = pc.index_in(joined(table, *columns), joined(other, *columns).combine_chunks())
    return places.is_valid().to_numpy(), concat(other, blank(other.schema, 1)).take(places.fill_null(len(other)))


def coalesce(first: pa.ChunkedArray, *others: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns, for each row, the first text that is not empty."""
    return pc.if_else(pc.equal(first, ""), coalesce(*others), first) if others else first


def picture_keys(table: Rows) -> pa.ChunkedArray:
    """Returns, for each row, what it shares with its copies and near-duplicates."""
    return coalesce(table["set"], table["digest"])


def occurrences(keys: pa.ChunkedArray) -> Ints:
    """Returns, for each key, how often it occurs."""
    numbers = keys.combine_chunks().dictionary_encode().indices.to_numpy()
    return np.bincount(numbers)[numbers]


def first_occurrences(keys: pa.ChunkedArray) -> Mask:
    """Returns which keys occur for the first time."""
    return pc.index_in(keys, keys.combine_chunks()).to_numpy() == np.arange(len(keys))


def counts(column: pa.ChunkedArray) -> dict[Any, int]:
    """Returns how often each value occurs."""
    found = pc.value_counts(column)
    return dict(zip(found.field("values").to_pylist(), found.field("counts").to_pylist(), strict=True))


def hash_bytes(data: bytes) -> int:
    """Returns a hash of 63 bits, to fit a signed column."""
    return xxhash.xxh3_64_intdigest(data) >> 1


def hashes(texts: Sequence[str], seed: int = 0) -> Ints:
    """Spreads texts evenly over 63 bits. Splits and order rest on it, so changing it changes every first build."""
    digest = xxhash.xxh3_64_intdigest
    return np.array([digest(text.encode(), seed) >> 1 for text in texts], np.int64)


def shuffled_order(table: Rows, seed: int) -> Ints:
    """Returns the key by which each row gets its place in the shards. It is independent of the split's hash."""
    return hashes(table["source"].to_pylist(), seed + (1 << 32))


def hash_range(keys: Ints, ranges: int) -> Ints:
    """Returns which of several equal ranges each hash lies in."""
    return ((keys >> 31) * ranges) >> 32


def hash_order(texts: pa.ChunkedArray, seed: int) -> pa.Array:
    """Returns the row numbers that sort these texts by their hash."""
    keys = pa.table({"hash": hashes(texts.to_pylist(), seed), "text": texts})
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names])
