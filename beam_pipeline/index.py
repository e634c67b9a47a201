"""A version's index: one Parquet row for each input, and the memory of where every picture belongs."""

from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline import rows
from beam_pipeline.rows import Rows
from shardmill import storage
from shardmill.errors import ShardmillError


def write(file: IO[bytes], table: Rows) -> None:
    pq.write_table(table.select(rows.INDEX_SCHEMA.names), file, compression="zstd", write_page_checksum=True)


def read(path: str) -> Rows:
    try:
        table = pq.ParquetFile(pa.BufferReader(storage.read(path)), page_checksum_verification=True).read()
    except (OSError, pa.ArrowException) as error:
        raise ShardmillError(
            f"The index file {path} cannot be read ({error}). It records each picture's split: restore it from a "
            "backup, or build into a new folder."
        ) from None
    return rows.new(len(table), **{name: table[name] for name in rows.INDEX_SCHEMA.names})
