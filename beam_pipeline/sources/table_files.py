"""A table file of any supported format, as a stream of Arrow chunks."""

import io
import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline.sources import base, delimited
from shardmill import image_names, storage
from shardmill.errors import ShardmillError

DELIMITED = (".csv", ".tsv")
_TEXT = (*DELIMITED, ".jsonl", ".ndjson")
EXTENSIONS = (*_TEXT, ".parquet")


def read(path: str, encoding: str) -> Iterator[pa.Table]:
    extension = image_names.extension(path)
    with storage.at(path).open(path) as file:
        try:
            if extension in _TEXT:
                text = io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")
                yield from (delimited.read if extension in DELIMITED else _json_lines)(path, text)
            else:
                for batch in pq.ParquetFile(file).iter_batches(base.CHUNK_ROWS):
                    kept = [name for name in batch.schema.names if not name.startswith("__index_level_")]
                    yield pa.Table.from_batches([batch.select(kept)])
        except UnicodeError as error:
            raise ShardmillError(
                f"{path} is not {encoding} text ({error}). Save it as UTF-8, or name its encoding, such as "
                "--table_encoding=cp1252 for Excel's CSV or --table_encoding=utf-16 for its Unicode text."
            ) from None
        except pa.ArrowInvalid as error:
            raise ShardmillError(f"{path} is damaged or is not a {extension} file ({error}). Save it again.") from None


def to_array(name: str, values: Any, from_pandas: bool = False) -> pa.Array:
    try:
        return pa.array(values, from_pandas=from_pandas)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise ShardmillError(
            f"Column {name!r} holds values of mixed or unsupported types ({error}). Convert it to one of integer, "
            "boolean, float, text or bytes, or lists of one of them."
        ) from None


def _json_lines(path: str, text: Iterable[str]) -> Iterator[pa.Table]:
    objects = (_json_object(path, number, line) for number, line in enumerate(text, 1) if line.strip())
    for chunk in base.chunks(objects):
        names = dict.fromkeys(name for row in chunk for name in row)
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
