"""`--split_by=order`: the first images in natural order are train."""

import bisect
import collections
import dataclasses

import numpy as np

from beam_pipeline import exchange, rows
from beam_pipeline.ingest import Ingested
from beam_pipeline.job import Job
from beam_pipeline.plan import assign, gate
from beam_pipeline.rows import Rows
from shardmill.text import natural_key

Position = tuple[int, str]


@dataclasses.dataclass(frozen=True)
class RangedLoad:
    load: exchange.Load
    boundaries: list[Position]


def share_out(job: Job, ingested: list[Ingested]) -> list[RangedLoad]:
    parts = gate.admit(job, ingested)
    loads = exchange.loads(parts)
    sample = sorted((number, natural_key(source)) for part in parts for number, source in part.sample)
    buckets = loads[0].buckets
    boundaries = [sample[len(sample) * bucket // buckets] for bucket in range(1, buckets) if sample]
    return [RangedLoad(load, boundaries) for load in loads]


def _positions(table: Rows) -> list[Position]:
    return [(number, natural_key(source)) for number, source in rows.tuples(table, "number", "source")]


def by_position(job: Job, ranged: RangedLoad) -> list[exchange.Piece]:
    table = job.staging.load(ranged.load.ranges)
    targets = np.array([bisect.bisect(ranged.boundaries, position) for position in _positions(table)])
    return exchange.scatter(job, table, targets, ranged.load.buckets)


def _free_units(job: Job, table: Rows) -> assign.FreeUnits:
    free: assign.FreeUnits = collections.defaultdict(list)
    for row, (status, split, label) in enumerate(rows.tuples(table, "status", "split", "label")):
        if status == rows.PRESENT and not split:
            free[((label if job.source.is_sorted_by_label else "", 1),)].append([row])
    return free


def count(job: Job, bucket: exchange.Bucket) -> list[assign.Census]:
    table = job.staging.load(bucket.ranges)
    positions = _positions(table)
    table = table.take(sorted(range(len(table)), key=positions.__getitem__))
    return [assign.take_census(job, bucket.key, table, _free_units(job, table), pinned=[])]


def deal(job: Job, allotment: assign.Allotment) -> list[exchange.Piece]:
    table = job.staging.load([allotment.where])
    table = assign.deal(job, table, _free_units(job, table), allotment.units)
    return exchange.scatter_by(job, table, "digest", allotment.key.buckets)
