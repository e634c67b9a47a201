"""`--split_by=order`: the first images in natural order are train. The rows then pass through `by_hash` unchanged."""

import bisect
import collections
import dataclasses

import numpy as np

from beam_pipeline.job import Job
from beam_pipeline.staging import partitions, rows
from beam_pipeline.staging.partitions import Partition, Scattered, ScatterTask
from beam_pipeline.staging.row_types import InputRow, Status
from beam_pipeline.staging.rows import Rows
from beam_pipeline.steps.ingest import ReadResult
from beam_pipeline.steps.plan import assignment, guards
from beam_pipeline.steps.plan.assignment import Counts, FreeClusters, Quota
from shardmill.text import natural_key

SortKey = tuple[int, str]


@dataclasses.dataclass(frozen=True)
class RangeTask:
    """Rows to scatter, and where in natural order each partition after the first begins."""

    rows: ScatterTask
    boundaries: list[SortKey]


def make_scatter_tasks(job: Job, ingested: list[ReadResult]) -> list[RangeTask]:
    """Chooses even ranges of the natural order, from a sample of the rows."""
    batches = guards.enough_was_read(job, ingested)
    tasks = partitions.scatter_tasks(batches)
    sample = sorted((position, natural_key(source)) for batch in batches for position, source in batch.sample)
    count = tasks[0].partitions
    boundaries = [sample[len(sample) * number // count] for number in range(1, count) if sample]
    return [RangeTask(task, boundaries) for task in tasks]


def by_position(job: Job, task: RangeTask) -> list[Scattered]:
    """Sends each row to the partition of its range."""
    table = assignment.load_decided(job, task.rows.places)
    targets = np.array([bisect.bisect(task.boundaries, key) for key in _sort_keys(table)])
    return partitions.scatter(job.staging, table, targets, task.rows.partitions)


def count_in_order(job: Job, partition: Partition) -> list[Counts]:
    """Puts a partition in natural order, and counts it."""
    table = job.staging.load(InputRow, partition.places)
    keys = _sort_keys(table)
    table = table.take(sorted(range(len(table)), key=keys.__getitem__))
    return [assignment.count(job, partition.id, table, _free_rows(job, table), pinned=[])]


def cut_in_order(job: Job, counted: list[Counts]) -> list[Quota]:
    """Sets the quotas. Beam needs another name for this step than for the one that follows `by_hash`."""
    return assignment.set_quotas(job, counted)


def assign_in_order(job: Job, quota: Quota) -> list[Scattered]:
    """Gives a partition's rows their splits, and sends the copies of an image to one partition."""
    table = job.staging.load(InputRow, [quota.where])
    table = assignment.assign_splits(table, _free_rows(job, table), quota)
    return partitions.scatter_by(job.staging, table, table["digest"], quota.partition.total, job.options.seed)


def _sort_keys(table: Rows) -> list[SortKey]:
    return [(position, natural_key(source)) for position, source in rows.tuples(table, "position", "source")]


def _free_rows(job: Job, table: Rows) -> FreeClusters:
    free: FreeClusters = collections.defaultdict(list)
    for row, (status, split, label) in enumerate(rows.tuples(table, "status", "split", "label")):
        if status == Status.PRESENT and not split:
            free[((label if job.source.is_sorted_by_label else "", 1),)].append([row])
    return free
