"""A table file of any supported format, as a stream of Arrow chunks."""

import collections
import contextlib
import dataclasses
import io
import itertools
import json
import pathlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from beam_pipeline.sources.files.patterns import Pattern
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.tables import chunking, column_types, delimited, sections
from beam_pipeline.sources.tables.delimited import Dialect
from beam_pipeline.sources.tables.sections import Section
from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.images import image_names
from shardmill.text import abbreviate

_JSON_LINES = (".jsonl", ".ndjson")
EXTENSIONS = (".csv", ".tsv", ".txt", *_JSON_LINES, ".parquet")
_PARQUET_BUFFER, _LONGEST_FIRST_LINE = 1 << 16, 1 << 20
_ROWS_SAMPLED, _CELLS_SAMPLED = 16, 1000
_NAMES = (pathlib.PurePath, uuid.UUID)  # These are taken as text.


@dataclasses.dataclass(eq=False)
class RowsTree(Tree):
    """The working folder, in which a DataFrame or a collection seems to lie under names that every build gives it."""

    tables: dict[str, pa.Table | str]  # Its content, or the path of its Parquet file in staging.

    def path(self, name: str) -> str:
        staged = self.tables.get(name)
        return staged if isinstance(staged, str) else super().path(name)

    def matching(self, pattern: Pattern) -> Iterator[str]:
        return (name for name in self.tables if pattern.match(name) is not None)


def is_table(name: str) -> bool:
    """Whether a file has a table's extension."""
    return image_names.extension(name) in EXTENSIONS


def read(
    tree: Tree, name: str, dialect: Dialect, leave_out: str | None = None, section: Section | None = None
) -> Iterator[pa.Table]:
    """Yields a table or a section of it in bounded chunks, none of them empty. `leave_out` is a Parquet column."""
    path, extension = tree.path(name), image_names.extension(name)
    if isinstance(tree, RowsTree) and isinstance(frame := tree.tables[name], pa.Table):
        yield from filter(len, chunking.split_table(frame))
    elif _is_parquet(tree, name):
        with parquet(tree, name) as table:
            groups = range(section.start, section.stop) if section else range(table.num_row_groups)
            chunks = chunking.pack_batches(_parquet_batches(path, table, leave_out, groups))
            yield from map(_with_names_as_text, filter(len, chunks))
    else:
        with tree.open_text(name, dialect.encoding) as text, contextlib.ExitStack() as stack:
            within = (section, section.text(stack.enter_context(tree.open(name)))) if section else None
            if extension not in _JSON_LINES:
                yield from delimited.read(path, text, dialect, within)
            elif within:
                yield from _json_lines(path, within[0].own(enumerate(within[1], within[0].lines_before + 1)))
            else:
                yield from _json_lines(path, enumerate(text, 1))


def cut(tree: Tree, name: str, dialect: Dialect) -> Sequence[Section | None]:
    """Returns the sections of a table, or just None if it can only be read from its start."""
    if _is_parquet(tree, name):
        with parquet(tree, name) as table:
            return sections.of_row_groups([table.metadata.row_group(at).num_rows for at in range(table.num_row_groups)])
    with tree.open(name) as file:
        has_line_feeds = b"\n" in file.read(_LONGEST_FIRST_LINE)
        return sections.of_text(file.seek(0, io.SEEK_END)) if has_line_feeds and dialect.encoding == "utf-8" else [None]


def _is_parquet(tree: Tree, name: str) -> bool:
    return image_names.extension(name) == ".parquet" or isinstance(tree, RowsTree)


def first_chunk(tree: Tree, name: str, dialect: Dialect, leave_out: str | None = None) -> pa.Table:
    """Returns the start of a table. Raises if it has no rows, or two columns of one name."""
    where = name if isinstance(tree, RowsTree) else tree.path(name)
    key = name, dialect._replace(header=list(dialect.header)), leave_out
    first = tree.once(key, lambda: next(read(tree, name, dialect, leave_out), None))
    if first is None:
        raise ShardmillError(f"{where} has no rows. A table needs a header line and at least one row below it.")
    if repeated := sorted(one for one, count in collections.Counter(first.column_names).items() if count > 1):
        raise ShardmillError(
            f"{where} has more than one column called {abbreviate(repeated)}. Rename or drop the others."
        )
    return first


@contextlib.contextmanager
def parquet(tree: Tree, name: str) -> Iterator[pq.ParquetFile]:
    """Returns an open Parquet file, whose damage becomes an error that names it."""
    with tree.open(name) as file:
        try:
            # Without these settings a whole row group is held in memory.
            yield pq.ParquetFile(file, buffer_size=_PARQUET_BUFFER, pre_buffer=False)
        except (pa.ArrowInvalid, OSError) as error:
            if isinstance(error, OSError) and (error.errno or storage.is_remote(tree.root)):
                raise
            raise ShardmillError(
                f"{tree.path(name)} is damaged or is not a Parquet file ({error}). Save or download it again."
            ) from None


def schema(tree: Tree, name: str) -> pa.Schema:
    """Returns the schema of a Parquet file."""

    def look() -> pa.Schema:
        with parquet(tree, name) as table:
            return table.schema_arrow

    return tree.once(name, look)


def class_names(tree: Tree, name: str, column: str, field: str | None = None) -> dict[int, str]:
    """Returns the names that Hugging Face stores in a Parquet file for the numbers of a column or its `field`."""
    if image_names.extension(name) != ".parquet":
        return {}
    try:
        stored = json.loads((schema(tree, name).metadata or {}).get(b"huggingface", "{}"))
        feature = stored.get("info", {}).get("features", {})
        for key in filter(None, [column, field]):
            feature = feature.get(key, {})
            feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return dict(enumerate(map(str, msgspec.convert(feature.get("names") or [], list[str | int | float]))))
    except (ValueError, RecursionError, AttributeError, IndexError, msgspec.ValidationError):
        raise ShardmillError(
            f"The names of the classes in the metadata of {tree.path(name)} cannot be read. Save it again, or give "
            "the recipe the key classes."
        ) from None


def image_bytes(column: pa.ChunkedArray | pa.Array) -> list[bytes | None]:
    """Returns the files in a column of bytes, or of Hugging Face's pairs of bytes and a path. Any other has none."""
    if pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0:
        return [cell and cell["bytes"] for cell in column.to_pylist()]
    return column.to_pylist() if column_types.is_bytes(column.type) else []


def to_array(name: str, values: Any, from_pandas: bool = False) -> pa.Array:
    """Returns Python or pandas values as an Arrow array, or an error that names the column."""
    if any(isinstance(value, _NAMES) for value in itertools.islice(values, _CELLS_SAMPLED)):
        values = [str(value) if isinstance(value, _NAMES) else value for value in values]
    try:
        return pa.array(values, from_pandas=from_pandas)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        raise ShardmillError(
            f"Column {name!r} holds values of mixed or unsupported types ({error}). Convert it to one of integer, "
            "boolean, float, text or bytes, or lists of one of them."
        ) from None


def _with_names_as_text(chunk: pa.Table) -> pa.Table:
    """Turns UUIDs into text, and a Hugging Face Image column that holds no bytes into a column of its paths."""
    for number, field in enumerate(chunk.schema):
        if field.type == pa.uuid():
            texts = [value and str(value) for value in chunk[number].to_pylist()]
            chunk = chunk.set_column(number, field.name, pa.array(texts, pa.string()))
        elif pa.types.is_struct(field.type) and {inner.name for inner in field.type} == {"bytes", "path"}:
            cells = chunk[number].combine_chunks()
            if pc.struct_field(cells, "bytes").null_count == len(cells):
                chunk = chunk.set_column(number, field.name, pc.struct_field(cells, "path"))
    return chunk


def _parquet_batches(
    path: str, table: pq.ParquetFile, leave_out: str | None, groups: range
) -> Iterator[pa.RecordBatch]:
    names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_") and name != leave_out]
    chunking.check_width(path, len(names))
    read = names if leave_out else None
    # The footer gives sizes after dictionary encoding, which hides a large value that repeats. So a sample counts too.
    sample = next(table.iter_batches(_ROWS_SAMPLED, columns=read, use_threads=False), None)
    row_bytes = sample.nbytes // len(sample) if sample else 0
    for number in groups:
        group = table.metadata.row_group(number)
        size = max(0 if leave_out else group.total_byte_size, row_bytes * group.num_rows)
        at_once = chunking.rows_at_once(group.num_rows, chunking.weight(group.num_rows * len(names), size))
        yield from (batch.select(names) for batch in table.iter_batches(at_once, [number], read, use_threads=False))


def _json_lines(path: str, numbered: Iterable[tuple[int, str]]) -> Iterator[pa.Table]:
    lines = ((number, line) for number, line in numbered if line.strip())
    for pack in chunking.pack_rows(lines, lambda line: chunking.weight(line[1].count(","), len(line[1]))):
        chunk = [_json_object(path, number, line) for number, line in pack]
        names = dict.fromkeys(name for row in chunk for name in row)
        chunking.check_width(path, len(names))
        yield pa.table({name: to_array(name, [row.get(name) for row in chunk]) for name in names})


def _json_object(path: str, number: int, line: str) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        row = None
    if not isinstance(row, dict):
        raise ShardmillError(
            f"Line {number} of {path} is not a JSON object: {line.strip()[:60]!r}. "
            "JSON Lines has one whole object on each line, with no commas or brackets between them."
        )
    return row
