"""Shuffles each split, and makes the plan of the files to write.

Records are ordered by a hash of their source, in every shard. So an old shard is only ever read front to back.
"""

import collections
import dataclasses
import logging
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.job import Job
from beam_pipeline.options import SPLITS
from beam_pipeline.staging import partitions, rows
from beam_pipeline.staging.partitions import Partition, Scattered
from beam_pipeline.staging.row_types import InputRow, Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps.plan import guards, layout, misreadings
from beam_pipeline.steps.plan.layout import StagedSplit
from beam_pipeline.steps.plan.statistics import RECORD_CONTENT, Statistics
from beam_pipeline.steps.plan.version_plan import IndexTask, RowSlice, ShardTask, VersionPlan
from shardmill import pages
from shardmill.format import tfrecord
from shardmill.format.manifest import Shard
from shardmill.storage import Range

_THUMBNAILS = 200
_LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SortedPartition:
    """One range of the shuffled order, staged by split."""

    number: int
    splits: dict[str, StagedSplit]
    absent: Range | None  # Rejected, dropped and removed rows, which only the index holds.
    restamped: Range | None
    has_read: bool  # Whether any of the restamped files had to be read.
    stats: Statistics


def by_shuffled_order(job: Job, table: Rows, count: int) -> list[Scattered]:
    """Gives each row its `order`, and makes each partition a range of that."""
    order = rows.shuffled_order(table, job.options.seed)
    return partitions.scatter(job.staging, rows.put(table, order=order), rows.hash_range(order, count), count)


def sort(job: Job, partition: Partition) -> list[SortedPartition]:
    """Puts a partition in its final order, and counts what it holds."""
    table = rows.ordered(job.staging.load(InputRow, partition.places), "order", *RECORD_CONTENT)
    stats = Statistics.from_rows(
        table, job.target, by_input=job.source.kind == "several", has_history=job.previous is not None
    )
    present = rows.isin(table, "status", Status.PRESENT)
    splits = {
        name: _staged(job, name, table.filter(present & rows.isin(table, "split", name))) for name in stats.classes
    }
    inputs = rows.isin(table, "status", Status.PRESENT, Status.REJECTED, Status.DROPPED)
    restamped = table.filter(inputs & rows.isin(table, "is_restamped", 1) & ~rows.isin(table, "stamp", 0))
    absent = rows.select(
        rows.select(table, "status", Status.REJECTED, Status.DROPPED, Status.REMOVED), "is_superseded", 0
    )
    places = (job.staging.save([found])[0] if len(found) else None for found in (absent, restamped))
    has_read = not rows.isin(restamped, "payload_file", "").all()
    return [SortedPartition(partition.id.number, splits, next(places), next(places), has_read, stats)]


def _staged(job: Job, split: str, table: Rows) -> StagedSplit:
    earlier = _earlier_shards(job, split)
    main = [shard for shard in earlier if not shard.addition]
    boundaries = [int(shard.first_key, 16) for shard in main[1:]]
    in_ranges = collections.Counter(np.searchsorted(boundaries, table["order"], "right").tolist())
    if not _may_extend(job):
        return StagedSplit(RowSlice(job.staging.save([table])[0], 0, len(table)), in_ranges)
    # A record whose name was in another split is new to this one.
    is_in_split = rows.isin(table, "earlier_shard", *(shard.path for shard in earlier))
    previous_shards = pc.if_else(is_in_split, table["earlier_shard"], "")
    is_in_main = rows.isin(table, "earlier_shard", *(shard.path for shard in main))
    by_previous_shard = table.take(pc.sort_indices(previous_shards))
    by_shard = dict(sorted(rows.counts(previous_shards).items()))
    forms = [
        table,
        table.filter(~is_in_main),
        *rows.slices(by_previous_shard, np.repeat(np.arange(len(by_shard)), list(by_shard.values()))),
    ]
    everything, outside, *in_each_shard = (
        RowSlice(where, 0, len(form)) for where, form in zip(job.staging.save(forms), forms, strict=True)
    )
    labels_in_main = frozenset(job.target.count_classes(rows.counts(table["label"].filter(is_in_main))))
    return StagedSplit(everything, in_ranges, dict(zip(by_shard, in_each_shard, strict=True)), outside, labels_in_main)


def _earlier_shards(job: Job, split: str) -> list[Shard]:
    return job.previous.splits[split].shards if job.previous and split in job.previous.splits else []


def _may_extend(job: Job) -> bool:
    """Whether the earlier shards can be linked, and more may stand beside them."""
    previous, options = job.previous, job.options
    if previous is None or options.shards or previous.options["shards"] or options.resplit:
        return False
    return job.reuses_payloads and (previous.compression, previous.schema) == (options.compression, job.source.schema)


def cut_into_shards(job: Job, sorted_partitions: list[SortedPartition]) -> list[VersionPlan]:
    """Makes the plan of the whole version."""
    parts = sorted(sorted_partitions, key=lambda part: part.number)
    stats = Statistics.total(part.stats for part in parts)
    guards.enough_is_kept(job, stats.changes)
    guards.classes_are_distinct(job, stats.class_ids)
    names = job.target.class_names(job.vocabulary, stats.per_label)
    splits = [name for name in (*SPLITS, "all") if name in stats.classes or name in job.shares]
    plan = VersionPlan(stats, names, splits, job.target, job.source.columns)
    if not _is_unchanged(job, plan):
        guards.no_class_vanishes(job, stats)
        guards.holdout_divides(job, stats)
        guards.enough_is_left_to_learn(job, stats)
        misreadings.refuse(job, plan)
        absent = [IndexTask(part.number, part.absent) for part in parts if part.absent]
        plan = dataclasses.replace(plan, tasks=[*_shard_tasks(job, plan, parts), *absent])
    else:
        has_read = any(part.has_read for part in parts)
        noted = (IndexTask(part.number, part.restamped) for part in parts if part.restamped and has_read)
        plan = dataclasses.replace(plan, is_new=False, tasks=[*noted])
    _LOG.info("Plan: %d records, and %d files to write.", stats.records.total(), len(plan.tasks))
    return [plan]


def _is_unchanged(job: Job, plan: VersionPlan) -> bool:
    previous, stats = job.previous, plan.stats
    if not (previous and job.repeats_last_build and (previous.columns, previous.labels) == (plan.columns, plan.labels)):
        return False
    if previous.source_info.has_parts or stats.rejected >= previous.rejected:
        return previous.rows_hash == plan.rows_hash
    # Before recipes, an image outside the label folders was rejected. Now it is unused, which changes no record.
    has_same_sizes = all(stats.records[name] == split.records for name, split in previous.splits.items())
    return has_same_sizes and stats.changes["unchanged"] == stats.records.total() == previous.records


def _shard_tasks(job: Job, plan: VersionPlan, parts: list[SortedPartition]) -> Iterator[ShardTask]:
    stats, thumbnails, version = plan.stats, _thumbnails(job, plan), job.claim.version
    for split, classes in stats.classes.items():
        staged = [part.splits[split] for part in parts if split in part.splits]
        size, earlier = stats.split_bytes[split], _earlier_shards(job, split)
        extended = layout.extended(staged, size, classes, earlier, version) if _may_extend(job) else None
        shards = extended or layout.mixed(staged, size, job.options.shards, earlier)
        for number, (records, addition) in enumerate(shards):
            name = f"part-{number:05}-of-{len(shards):05}{tfrecord.SUFFIXES[job.options.compression]}"
            yield ShardTask(split, f"v{version}/{split}/{name}", records, addition, plan.labels, thumbnails)


def _thumbnails(job: Job, plan: VersionPlan) -> dict[tuple[int, str], int]:
    """Returns the side of each thumbnail, by its record's `order` and the class that it is a sample of."""
    stats = plan.stats
    shown = [label for label in ["", *plan.labels] if label in stats.samples]
    samples = {
        (order, label): pages.THUMBNAIL_SIDE if label or plan.target.is_one_class else pages.GALLERY_SIDE
        for label in shown
        for order, *_ in stats.samples[label][: _THUMBNAILS // len(shown)]
    }
    shown_sets = (one for found in stats.pictured().values() for one in found.values() if job.source.has_images)
    large = {(member.order, ""): pages.LARGE_SIDE for example_set in shown_sets for member in example_set.members}
    return large | {key: max(side, large.get(key, 0)) for key, side in samples.items()}
