"""Gives every row a split: buckets count their units, the counts are allotted, and buckets deal them out.

Buckets are consecutive ranges of one order, so the result does not depend on how many there are.
"""

import collections
import dataclasses
from collections.abc import Iterable, Mapping

from beam_pipeline import exchange, rows
from beam_pipeline.job import Job
from beam_pipeline.plan import quotas
from beam_pipeline.plan.quotas import Kind
from beam_pipeline.rows import Rows
from shardmill.storage import Range

FreeUnits = dict[Kind, list[list[int]]]  # For each kind its units, in order; a unit is a list of row numbers.


@dataclasses.dataclass(frozen=True)
class Census:
    key: exchange.Key
    where: Range
    free: dict[Kind, int]
    pinned: dict[tuple[str, str], int]


@dataclasses.dataclass(frozen=True)
class Allotment:
    key: exchange.Key
    where: Range
    units: dict[Kind, list[int]]  # How many of this bucket's units go to each split.


def take_census(job: Job, key: exchange.Key, table: Rows, free: FreeUnits, pinned: Iterable[tuple[str, str]]) -> Census:
    (part,) = job.staging.save([table])
    return Census(key, part.where, {kind: len(units) for kind, units in free.items()}, collections.Counter(pinned))


def allot(job: Job, censuses: list[Census]) -> list[Allotment]:
    free: collections.Counter[Kind] = collections.Counter()
    pinned: collections.Counter[tuple[str, str]] = collections.Counter()
    for census in censuses:
        free.update(census.free)
        pinned.update(census.pinned)
    left = quotas.allot(free, pinned, job.shares)
    return [
        Allotment(census.key, census.where, {kind: _take(left[kind], units) for kind, units in census.free.items()})
        for census in sorted(censuses, key=lambda census: census.key)
    ]


def _take(left: list[int], units: int) -> list[int]:
    taken = []
    for split, available in enumerate(left):
        taken.append(min(available, units))
        left[split] -= taken[-1]
        units -= taken[-1]
    return taken


def deal(job: Job, table: Rows, free: FreeUnits, allotted: Mapping[Kind, list[int]]) -> Rows:
    splits = table["split"].to_pylist()
    for kind, units in free.items():
        names = (name for name, count in zip(job.shares, allotted[kind], strict=True) for _ in range(count))
        for unit, name in zip(units, names, strict=True):
            for row in unit:
                splits[row] = name
    return rows.put(table, split=splits)
