"""Cuts a table into chunks that are bounded in rows and in bytes, so that no shape of table fills the memory."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from beam_pipeline.sources import base
from beam_pipeline.sources.base import T
from beam_pipeline.staging import batches
from shardmill.errors import ShardmillError

CHUNK_BYTES = 16 << 20
MAX_COLUMNS = 10_000
_CELL_BYTES = 16  # Even an empty cell costs memory once Python holds it.


def check_width(where: str, columns: int) -> None:
    """Refuses a table with more columns than the limit."""
    if columns > MAX_COLUMNS:
        raise ShardmillError(
            f"{where} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Put the values that belong "
            "together, such as pixels, in one column of lists, and save the table as Parquet."
        )


def weight(cells: int, size: int) -> int:
    """Returns what this many cells, of `size` bytes in all, count towards a chunk."""
    return cells * _CELL_BYTES + size


def pack_rows(rows: Iterable[T], row_weight: Callable[[T], int]) -> Iterator[list[T]]:
    """Packs single rows."""
    return batches.packed(rows, lambda row: max(row_weight(row) / CHUNK_BYTES, 1 / base.CHUNK_ROWS))


def pack_batches(small_batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Packs batches of a few rows each."""

    def share(batch: pa.RecordBatch) -> float:
        return max(weight(len(batch) * batch.num_columns, batch.nbytes) / CHUNK_BYTES, len(batch) / base.CHUNK_ROWS)

    return (pa.Table.from_batches(pack).combine_chunks() for pack in batches.packed(small_batches, share))


def split_table(table: pa.Table) -> Iterator[pa.Table]:
    """Cuts a table that is in memory."""
    return pack_batches(
        table.to_batches(rows_at_once(len(table), weight(len(table) * table.num_columns, table.nbytes)))
    )


def rows_at_once(rows: int, total_weight: int) -> int:
    """Returns how many rows to take at a time.

    An eighth of a chunk leaves room for rows that are larger than the mean.
    """
    return max(1, min(base.CHUNK_ROWS, CHUNK_BYTES * rows // max(1, total_weight)) // 8)
