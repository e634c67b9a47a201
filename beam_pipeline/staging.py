"""A build's scratch files. Each gets a fresh name, so a step that runs twice harms nothing."""

import contextlib
import dataclasses
import uuid
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from beam_pipeline import rows
from beam_pipeline.rows import Rows
from shardmill import storage
from shardmill.storage import Range

EXAMPLES = 5
_SAMPLE_EVERY = 256


@dataclasses.dataclass(frozen=True)
class Part:
    """Rows that wait in staging, with the counts that a deciding step needs instead of the rows."""

    where: Range
    rows: int
    statuses: dict[str, int]
    unread_bytes: int
    rejects: list[tuple[str, str]]
    sample: list[tuple[int, str]]  # Number and source of a few rows, for cutting the natural order into ranges.

    def count(self, status: str) -> int:
        return self.statuses.get(status, 0)


@dataclasses.dataclass(frozen=True)
class Staging:
    folder: str

    def path(self, name: str) -> str:
        return storage.join(self.folder, name)

    @contextlib.contextmanager
    def create(self, durable: bool = False) -> Iterator[tuple[str, IO[bytes]]]:
        name = uuid.uuid4().hex[:16]
        with storage.at(self.folder).create(self.path(name), durable) as file:
            yield name, file

    def read(self, ranges: Iterable[tuple[str, int, int]]) -> list[bytes]:
        prefix = self.path("")
        return storage.at(prefix).read_ranges(Range(prefix + name, offset, size) for name, offset, size in ranges)

    def save(self, tables: Iterable[Rows], sample: bool = False) -> list[Part]:
        """Puts tables in one file, and gives a part for each that is not empty."""
        parts = []
        with self.create() as (name, file):
            for table in filter(len, tables):
                data = rows.serialise(table)
                parts.append(_describe(table, Range(name, file.tell(), len(data)), sample))
                file.write(data)
        return parts

    def load(self, ranges: Iterable[Range]) -> Rows:
        return rows.concat(map(rows.deserialise, self.read(ranges)))


def _describe(table: Rows, where: Range, sample: bool) -> Part:
    statuses = rows.counts(table["status"])
    rejects = []
    if rows.REJECTED in statuses:
        rejected = table.filter(rows.having(table, "status", rows.REJECTED))
        rejects = sorted(rows.tuples(rejected, "source", "reason"))[:EXAMPLES]
    return Part(
        where,
        len(table),
        statuses,
        int(table["size"].to_numpy()[rows.having(table, "status", rows.UNREAD)].sum()),
        rejects,
        list(rows.tuples(table.take(np.arange(0, len(table), _SAMPLE_EVERY)), "number", "source")) if sample else [],
    )
