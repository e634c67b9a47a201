"""A build's scratch files. Each gets a fresh name, so a step that runs twice harms nothing."""

import contextlib
import dataclasses
import functools
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import pyarrow as pa

from beam_pipeline.staging.row_types import RowType
from beam_pipeline.staging.rows import Rows
from shardmill import storage
from shardmill.storage import Range


@dataclasses.dataclass(frozen=True)
class Staging:
    """The scratch folder of one build. Files in it are known by their names alone."""

    folder: str

    def path(self, name: str) -> str:
        """Returns the full path of a scratch file."""
        return storage.join(self.folder, name)

    @contextlib.contextmanager
    def create(self, durable: bool = False) -> Iterator[tuple[str, IO[bytes]]]:
        """Opens a new file, and yields its name and its stream. One that will be published must be durable."""
        name = uuid.uuid4().hex[:16]
        with storage.at(self.folder).create(self.path(name), durable) as file:
            yield name, file

    def read(self, ranges: Iterable[tuple[str, int, int]]) -> list[bytes]:
        """Returns the bytes of each name, offset and size."""
        prefix = self.path("")
        return storage.at(prefix).read_ranges(Range(prefix + name, offset, size) for name, offset, size in ranges)

    @contextlib.contextmanager
    def appending(self) -> Iterator[Callable[[bytes], Range]]:
        """Yields a function that adds bytes to a new file, and says where they lie. The first call creates the file."""
        with contextlib.ExitStack() as stack:
            opened = functools.cache(lambda: stack.enter_context(self.create()))

            def append(data: bytes) -> Range:
                name, file = opened()
                return Range(name, file.tell(), file.write(data))

            yield append

    def save(self, tables: Iterable[Rows]) -> list[Range]:
        """Puts tables in one file, and says where each of them lies."""
        with self.appending() as append:
            return [append(_serialised(table)) for table in tables]

    def load(self, row_type: type[RowType], places: Iterable[Range]) -> Rows:
        """Returns the tables that were saved at these places, as one."""
        return row_type.concat(_deserialised(data, row_type.schema) for data in self.read(places))


def _serialised(table: Rows) -> bytes:
    """Leaves the schema out, since it is larger than a small table."""
    batch = pa.record_batch([column.combine_chunks() for column in table.columns], table.schema).serialize()
    return batch.size.to_bytes(8, "little") + pa.compress(batch, "lz4", asbytes=True)


def _deserialised(data: bytes, schema: pa.Schema) -> Rows:
    batch = pa.decompress(memoryview(data)[8:], int.from_bytes(data[:8], "little"), "lz4")
    return pa.Table.from_batches([pa.ipc.read_record_batch(batch, schema)])
