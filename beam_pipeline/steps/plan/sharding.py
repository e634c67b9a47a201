"""Shuffles each split and cuts it into shards.

Records are ordered by a hash of their source, and a shard is a range of that order. So a new record lands
among the old ones, most shards can keep their boundaries, and an old shard is only ever read front to back.
"""

import collections
import dataclasses
import itertools
import logging
import math
from collections.abc import Iterator

import numpy as np

from beam_pipeline.job import Job
from beam_pipeline.options import SPLITS
from beam_pipeline.staging import partitions, rows
from beam_pipeline.staging.partitions import Partition, Scattered
from beam_pipeline.staging.row_types import PlannedRow, Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps.plan import guards, labels
from beam_pipeline.steps.plan.statistics import PICTURED, RECORD_CONTENT, Tally
from beam_pipeline.steps.plan.version_plan import IndexTask, RowSlice, ShardTask, VersionPlan
from shardmill import pages
from shardmill.format import tfrecord
from shardmill.storage import Range

SHARD_BYTES = 100_000_000
# A small split still gets up to this many shards for parallel reading, as long as each is worth opening.
_PARALLEL_SHARDS, _WORTHWHILE_RECORDS, _WORTHWHILE_BYTES = 8, 2000, 16_000_000
_ORDER_SALT = 1 << 32  # Keeps the order independent of the split, which the same seed decides.
_THUMBNAILS, _CLASSES_SHOWN = 200, 100
_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SortedPartition:
    """One range of the shuffled order, staged by split."""

    number: int
    records: dict[str, RowSlice]
    in_earlier_shards: dict[str, dict[int, int]]  # By split: how many records fall in each earlier shard's range.
    absent: Range | None  # Rejected, dropped and removed rows, which only the index holds.
    tally: Tally


def by_shuffled_order(job: Job, table: Rows, count: int) -> list[Scattered]:
    """Gives each row its `order`, and makes each partition a range of that."""
    order = rows.hashes(table["source"].to_pylist(), job.options.seed + _ORDER_SALT)
    return partitions.scatter(job.staging, rows.put(table, order=order), rows.hash_range(order, count), count)


def sort(job: Job, partition: Partition) -> list[SortedPartition]:
    """Puts a partition in its final order, and counts what it holds."""
    table = rows.ordered(job.staging.load(PlannedRow, partition.places), "order", *RECORD_CONTENT)
    tally = Tally.of(table)
    present = rows.having(table, "status", Status.PRESENT)
    splits = {name: table.filter(present & rows.having(table, "split", name)) for name in tally.classes}
    absent = rows.only(table, "status", Status.REJECTED, Status.DROPPED, Status.REMOVED)
    places = job.staging.save(filter(len, [*splits.values(), absent]))
    records = {name: RowSlice(where, 0, len(splits[name])) for name, where in zip(splits, places, strict=False)}
    earlier: dict[str, dict[int, int]] = {
        name: collections.Counter(np.searchsorted(_earlier_boundaries(job, name), split["order"], "right").tolist())
        for name, split in splits.items()
    }
    return [SortedPartition(partition.id.number, records, earlier, places[-1] if len(absent) else None, tally)]


def _earlier_boundaries(job: Job, split: str) -> list[int]:
    earlier = job.previous.splits.get(split) if job.previous else None
    return [int(shard.first_key, 16) for shard in earlier.shards[1:]] if earlier else []


def cut_into_shards(job: Job, sorted_partitions: list[SortedPartition]) -> list[VersionPlan]:
    """Makes the plan of the whole version."""
    parts = sorted(sorted_partitions, key=lambda part: part.number)
    tally = Tally.total(part.tally for part in parts)
    guards.enough_is_kept(job, tally.changes)
    names = labels.numbered(tally.per_label, job.previous.labels if job.previous else [])
    splits = [name for name in (*SPLITS, "all") if name in tally.classes or name in job.shares]
    plan = VersionPlan(tally, names, splits)
    if not _is_unchanged(job, plan):
        absent = [IndexTask(part.number, part.absent) for part in parts if part.absent]
        plan = dataclasses.replace(plan, tasks=[*_shard_tasks(job, plan, parts), *absent])
    _LOG.info("Plan: %d records, and %d files to write.", tally.per_label.total(), len(plan.tasks))
    return [plan]


def _is_unchanged(job: Job, plan: VersionPlan) -> bool:
    previous = job.previous
    return (
        previous is not None
        and job.repeats_last_build
        and (previous.rows_hash, previous.columns) == (plan.rows_hash, job.source.columns)
    )


def _shard_tasks(job: Job, plan: VersionPlan, parts: list[SortedPartition]) -> Iterator[ShardTask]:
    tally = plan.tally
    shown = [label for label in ["", *plan.labels] if label in tally.samples][:_CLASSES_SHOWN]
    samples = (order for label in shown for order, _ in tally.samples[label][: _THUMBNAILS // len(shown)])
    pictured = PICTURED if job.source.has_images else ()
    exhibited = (one for kind, found in tally.exhibits.items() if kind in pictured for one in found.values())
    thumbnails = dict.fromkeys(samples, pages.THUMBNAIL_SIDE)
    thumbnails |= {member.order: pages.LARGE_SIDE for exhibit in exhibited for member in exhibit.members}
    for split, classes in tally.classes.items():
        earlier = [0] * (len(_earlier_boundaries(job, split)) + 1)
        for part in parts:
            for shard, count in part.in_earlier_shards.get(split, {}).items():
                earlier[shard] += count
        sizes = shard_sizes(classes.total(), tally.split_bytes[split], job.options.shards, earlier)
        waiting = collections.deque(part.records[split] for part in parts if split in part.records)
        for number, size in enumerate(sizes):
            name = f"part-{number:05}-of-{len(sizes):05}{tfrecord.SUFFIXES[job.options.compression]}"
            path = f"v{job.claim.version}/{split}/{name}"
            yield ShardTask(split, path, _take(waiting, size), plan.labels, thumbnails)


def shard_sizes(records: int, size: int, asked: int | None, earlier: list[int]) -> list[int]:
    """The records in each shard of a split of `size` bytes.

    `earlier` is what the last version's boundaries would give. It stands while it is fairly even, so that shards
    with no change can be linked instead of written.
    """
    for_reading = min(_PARALLEL_SHARDS, max(records / _WORTHWHILE_RECORDS, size / _WORTHWHILE_BYTES))
    wanted = min(records, asked or math.ceil(max(size / SHARD_BYTES, for_reading)))
    slack = 1 if asked else 1.3
    mean = records / len(earlier)
    if wanted / slack <= len(earlier) <= wanted * slack and mean / 2 <= min(earlier) and max(earlier) <= mean * 1.5:
        return earlier
    edges = [records * shard // wanted for shard in range(wanted + 1)]
    return [stop - start for start, stop in itertools.pairwise(edges)]


def _take(waiting: collections.deque[RowSlice], records: int) -> list[RowSlice]:
    taken = []
    while records:
        first = waiting.popleft()
        stop = min(first.stop, first.start + records)
        taken.append(RowSlice(first.where, first.start, stop))
        records -= stop - first.start
        if stop < first.stop:
            waiting.appendleft(RowSlice(first.where, stop, first.stop))
    return taken
