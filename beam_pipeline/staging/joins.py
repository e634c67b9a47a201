"""Joins through files, for tables of any schema. They let a reader match its rows, files and annotations in parallel.

A reader yields `Keyed` tables. Each join then gives it, partition by partition, all the rows that have an equal key.
Unlike those of `partitions.scatter`, the staged tables carry their schemas, since no row type describes them.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import msgpack
import pyarrow as pa

from beam_pipeline.staging import batches, partitions, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.partitions import Partition, PartitionId, Scattered, ScatterTask
from beam_pipeline.staging.rows import Ints, Rows
from shardmill.storage import Range

PARTITION_ROWS, PARTITION_BYTES = 150_000, 32 << 20
_FEWEST_ROWS, _FEWEST_PARTITIONS = 10_000, 16  # So that a small input still keeps many cores busy.
_KEY = "\0key"
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
Role = tuple[Any, ...]  # A name for what some rows are, and any numbers that say whose they are.


class Keyed(NamedTuple):
    """Rows for one join. Joins run in the order of their numbers. Rows without keys go to every partition."""

    join: int
    role: Role
    table: pa.Table
    keys: Ints | None
    work: int = 0  # How many rows it counts as, if that is more than it has.
    input: str = ""


class Received(NamedTuple):
    """What one partition of a join holds for one input. The tables of one role may differ in their schemas."""

    input: str
    join: int
    tables: dict[Role, list[pa.Table]]

    def of(self, name: str) -> Iterator[tuple[Role, pa.Table]]:
        """Yields the tables whose role has this name, each with the role's numbers."""
        return ((role[1:], one) for role in sorted(self.tables) if role[0] == name for one in self.tables[role])


@dataclasses.dataclass(frozen=True)
class Waiting:
    """A Keyed table in staging. `share` is how much of a partition it fills."""

    join: int
    where: Range
    rows: int
    share: float


Listed = RowBatch | Waiting


def staged(
    staging: Staging, results: Iterable[Rows | Keyed], save: Callable[[Iterable[Rows]], list[RowBatch]]
) -> list[Listed]:
    """Stages what a reader gives. The rows that wait for no join go to `save`."""
    waiting = list[Waiting]()

    def finished(append: Callable[[bytes], Range]) -> Iterator[Rows]:
        for one in results:
            if not isinstance(one, Keyed):
                yield one
            elif len(one.table) or one.keys is None:
                table = one.table if one.keys is None else one.table.append_column(_KEY, [one.keys])
                label = msgpack.packb((one.input, one.join, one.role))
                count = max(one.work, len(table))
                share = max(count / PARTITION_ROWS, table.nbytes / PARTITION_BYTES) * (one.keys is not None)
                where = append(_serialised(table.replace_schema_metadata({"label": label})))
                waiting.append(Waiting(one.join, where, count, share))

    with staging.appending() as append:
        return [*save(finished(append)), *waiting]


def next_join(job: Any, listed: list[Listed]) -> list[ScatterTask | Listed]:
    """Chooses the number of partitions for the first join that rows wait for, and shares those rows out."""
    first = min((one.join for one in listed if isinstance(one, Waiting)), default=None)
    due = [one for one in listed if isinstance(one, Waiting) and one.join == first]
    fewest = min(_FEWEST_PARTITIONS, sum(one.rows for one in due if one.share) // _FEWEST_ROWS)
    count = max(1, fewest, math.ceil(sum(one.share for one in due)))
    tasks = (ScatterTask([one.where for one in pack], count) for pack in batches.packed(due, lambda one: one.share))
    return [*tasks, *(one for one in listed if not (isinstance(one, Waiting) and one.join == first))]


def by_key(job: Any, task: ScatterTask) -> list[Scattered]:
    """Sends each row to the partition of its key."""
    count = task.partitions
    if count == 1:
        return [Scattered(PartitionId(0, 1), where) for where in task.places]
    pieces, scattered = collections.defaultdict(list), list[Scattered]()
    with job.staging.appending() as append:
        for table in _loaded(job.staging, task.places):
            if _KEY not in table.schema.names:
                where = append(_serialised(table))
                scattered += (Scattered(PartitionId(number, count), where) for number in range(count))
                continue
            targets = rows.hash_range(table[_KEY].to_numpy(), count)
            for partition, piece in partitions.divide(table.drop_columns(_KEY), targets, count).items():
                pieces[partition].append(_serialised(piece.combine_chunks()))
        scattered += (Scattered(partition, append(b"".join(own))) for partition, own in pieces.items())
    return scattered


def received(staging: Staging, partition: Partition) -> Iterator[Received]:
    """Yields what a partition holds for each input."""
    found: dict[str, Received] = {}
    for table in _loaded(staging, partition.places):
        name, join, role = msgpack.unpackb(table.schema.metadata[b"label"], use_list=False)
        table = table.drop_columns([_KEY] if _KEY in table.schema.names else []).replace_schema_metadata()
        found.setdefault(name, Received(name, join, {})).tables.setdefault(role, []).append(table)
    return (found[name] for name in sorted(found))


def _serialised(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=_COMPRESSED) as stream:
        stream.write_table(table)
    return sink.getvalue().to_pybytes()


def _loaded(staging: Staging, places: list[Range]) -> Iterator[pa.Table]:
    """Yields one table for each label and schema."""
    alike, options = collections.defaultdict(list), pa.ipc.IpcReadOptions(use_threads=False)
    for data in staging.read(places):
        source = pa.BufferReader(data)
        while source.tell() < len(data):
            table = pa.ipc.open_stream(source, options=options).read_all()
            alike[table.schema.serialize().to_pybytes()].append(table)
    return (pa.concat_tables(tables).combine_chunks() for tables in alike.values())
