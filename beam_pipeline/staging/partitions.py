"""A shuffle through files: rows with an equal key meet in one partition, and no worker holds them all.

A worker sorts its rows by partition and stages them. Beam then groups only the places where they lie, because its
local runner keeps everything that it shuffles in memory.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_pipeline.staging import batches, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.files import Staging
from beam_pipeline.staging.rows import Ints, Rows
from shardmill.storage import Range

PARTITION_ROWS = 50_000


class PartitionId(NamedTuple):
    """Partition `number` of `total`."""

    number: int
    total: int


@dataclasses.dataclass(frozen=True)
class ScatterTask:
    """Staged rows that one worker is to send to their partitions."""

    places: list[Range]
    partitions: int


@dataclasses.dataclass(frozen=True)
class Scattered:
    """The rows that one worker sends to one partition."""

    partition: PartitionId
    where: Range


@dataclasses.dataclass(frozen=True)
class Partition:
    """The rows that all workers sent to one partition."""

    id: PartitionId
    places: list[Range]


def scatter_tasks(staged: list[RowBatch]) -> list[ScatterTask]:
    """Chooses the number of partitions, and shares the batches out among about as many tasks."""
    total = sum(batch.rows for batch in staged)
    count = max(1, math.ceil(total / PARTITION_ROWS))
    even_size = total / count + max((batch.rows for batch in staged), default=0)
    packs = batches.packed(staged, lambda batch: batch.rows / even_size)
    return [ScatterTask([batch.where for batch in pack], count) for pack in packs]


def divide(table: Rows, targets: Ints, count: int) -> dict[PartitionId, Rows]:
    """Returns the rows of each partition that has any. `targets` has the number of each row's partition."""
    order = np.argsort(targets.astype(np.min_scalar_type(count)), kind="stable")  # Small types get a radix sort.
    ids = (PartitionId(number, count) for number in np.flatnonzero(np.bincount(targets)).tolist())
    return dict(zip(ids, rows.slices(table.take(order) if count > 1 else table, targets[order]), strict=True))


def scatter(staging: Staging, table: Rows, targets: Ints, count: int) -> list[Scattered]:
    """Sends each row to the partition whose number stands in `targets`."""
    pieces = divide(table, targets, count)
    return list(map(Scattered, pieces, staging.save(pieces.values())))


def scatter_by(staging: Staging, table: Rows, keys: pa.ChunkedArray, count: int, seed: int) -> list[Scattered]:
    """Makes each partition a range of the keys' hash. Rows with an empty key are spread by their source."""
    hashes = rows.hashes(rows.coalesce(keys, table["source"]).to_pylist(), seed)
    return scatter(staging, table, rows.hash_range(hashes, count), count)
