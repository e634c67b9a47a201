"""Regroups rows so that those with an equal key meet in one bucket, and no worker holds them all."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from beam_pipeline import rows
from beam_pipeline.rows import Ints, Rows
from beam_pipeline.staging import Part
from shardmill.storage import Range

T = TypeVar("T")
BUCKET_ROWS = 50_000

Key = tuple[int, int]  # Which bucket, and of how many.
Piece = tuple[Key, bytes]
Bucket = tuple[Key, list[bytes]]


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


def scatter(table: Rows, targets: Ints, buckets: int) -> list[Piece]:
    order = np.argsort(targets, kind="stable")
    table = table.take(order)
    used, starts, sizes = np.unique(targets[order], return_index=True, return_counts=True)
    return [
        ((int(bucket), buckets), rows.serialise(table.slice(start, size)))
        for bucket, start, size in zip(used, starts, sizes, strict=True)
    ]


def scatter_by(table: Rows, column: str, buckets: int, seed: int) -> list[Piece]:
    """Buckets are ranges of the column's hash. Rows with nothing in it are spread by their source."""
    keys = rows.hashes(rows.or_else(table[column], table["source"]).to_pylist(), seed)
    return scatter(table, rows.hash_range(keys, buckets), buckets)


def gather(bucket: Bucket) -> Rows:
    return rows.concat(map(rows.deserialise, bucket[1]))
