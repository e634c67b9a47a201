"""Regroups rows so that those with an equal key meet in one bucket, and no worker holds them all."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from beam_pipeline import rows
from beam_pipeline.job import Job
from beam_pipeline.rows import Ints, Rows
from beam_pipeline.staging import Part
from shardmill.storage import Range

T = TypeVar("T")
BUCKET_ROWS = 50_000


class Key(NamedTuple):
    number: int
    buckets: int


@dataclasses.dataclass(frozen=True)
class Piece:
    """Staged rows for one bucket. Only their place is shuffled, since a local runner keeps shuffles in memory."""

    key: Key
    where: Range


@dataclasses.dataclass(frozen=True)
class Bucket:
    key: Key
    ranges: list[Range]


@dataclasses.dataclass(frozen=True)
class Load:
    """Staged rows that one worker is to send to their buckets."""

    ranges: list[Range]
    buckets: int


def packed(items: Iterable[T], share: Callable[[T], float]) -> Iterator[list[T]]:
    """Consecutive items in lists whose shares add up to at most 1, or alone."""
    pack: list[T] = []
    filled = 0.0
    for item in items:
        if pack and filled + share(item) > 1:
            yield pack
            pack, filled = [], 0.0
        pack.append(item)
        filled += share(item)
    if pack:
        yield pack


def loads(parts: list[Part]) -> list[Load]:
    total = sum(part.rows for part in parts)
    buckets = max(1, math.ceil(total / BUCKET_ROWS))
    even_size = total / buckets + max((part.rows for part in parts), default=0)
    packs = packed(parts, lambda part: part.rows / even_size)
    return [Load([part.where for part in pack], buckets) for pack in packs]


def scatter(job: Job, table: Rows, targets: Ints, buckets: int) -> list[Piece]:
    order = np.argsort(targets, kind="stable")
    parts = job.staging.save(rows.slices(table.take(order), targets[order]))
    keys = (Key(number, buckets) for number in np.unique(targets).tolist())
    return [Piece(key, part.where) for key, part in zip(keys, parts, strict=True)]


def scatter_by(job: Job, table: Rows, column: str, buckets: int) -> list[Piece]:
    """Buckets are ranges of the column's hash. Rows with nothing in it are spread by their source."""
    keys = rows.hashes(rows.or_else(table[column], table["source"]).to_pylist(), job.options.seed)
    return scatter(job, table, rows.hash_range(keys, buckets), buckets)
