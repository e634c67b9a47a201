"""A table file of any supported format, as a stream of Arrow chunks."""

import io
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline.sources.table import chunking, delimited
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images import image_names

DELIMITED = (".csv", ".tsv")
_TEXT = (*DELIMITED, ".jsonl", ".ndjson")
EXTENSIONS = (*_TEXT, ".parquet")
_PARQUET_BUFFER = 1 << 16
_ROWS_SAMPLED = 16


def is_table(name: str) -> bool:
    """Judges by the extension."""
    return image_names.extension(name) in EXTENSIONS


def read(path: str, encoding: str) -> Iterator[pa.Table]:
    """The table in chunks of bounded size. `encoding` matters for the text formats."""
    extension = image_names.extension(path)
    with storage.at(path).open(path) as file:
        try:
            if extension in _TEXT:
                text = io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")
                yield from (delimited.read if extension in DELIMITED else _json_lines)(path, text)
            else:
                yield from chunking.of_batches(_parquet_batches(path, file))
        except UnicodeError as error:
            raise ShardmillError(
                f"{path} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding, such as "
                "--table_encoding=cp1252 for Excel's CSV or --table_encoding=utf-16 for its Unicode text."
            ) from None
        except pa.ArrowInvalid as error:
            raise ShardmillError(f"{path} is damaged or is not a {extension} file ({error}). Save it again.") from None


def to_array(name: str, values: Any, from_pandas: bool = False) -> pa.Array:
    """Python or pandas values as an Arrow array, or an error that names the column."""
    try:
        return pa.array(values, from_pandas=from_pandas)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise ShardmillError(
            f"Column {name!r} holds values of mixed or unsupported types ({error}). Convert it to one of integer, "
            "boolean, float, text or bytes, or lists of one of them."
        ) from None


def _parquet_batches(path: str, file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    # Without these settings a whole row group is held in memory.
    table = pq.ParquetFile(file, buffer_size=_PARQUET_BUFFER, pre_buffer=False)
    names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]
    chunking.check_width(path, len(names))
    # The footer gives sizes after dictionary encoding, which hides a large value that repeats. So a sample counts too.
    sample = next(table.iter_batches(_ROWS_SAMPLED, use_threads=False), None)
    row_bytes = sample.nbytes // len(sample) if sample else 0
    for number in range(table.num_row_groups):
        group = table.metadata.row_group(number)
        size = max(group.total_byte_size, row_bytes * group.num_rows)
        at_once = chunking.rows_at_once(group.num_rows, chunking.weight(group.num_rows * len(names), size))
        yield from (batch.select(names) for batch in table.iter_batches(at_once, [number], use_threads=False))


def _json_lines(path: str, text: Iterable[str]) -> Iterator[pa.Table]:
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    for pack in chunking.of_rows(lines, lambda line: chunking.weight(line[1].count(","), len(line[1]))):
        chunk = [_json_object(path, number, line) for number, line in pack]
        names = dict.fromkeys(name for row in chunk for name in row)
        chunking.check_width(path, len(names))
        yield pa.table({name: to_array(name, [row.get(name) for row in chunk]) for name in names})


def _json_object(path: str, number: int, line: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except ValueError:
        row = None
    if not isinstance(row, dict):
        raise ShardmillError(
            f"Line {number} of {path} is not a JSON object: {line.strip()[:60]!r}. "
            "JSON Lines has one whole object on each line, with no commas or brackets between them."
        )
    return row
