"""`--limit`: chooses the images before any is decoded. The last version's come first, and then the lowest hashes."""

import collections
import dataclasses
import heapq

import numpy as np

from beam_pipeline.job import Job
from beam_pipeline.staging import batches, partitions, row_states, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.row_types import InputRow
from beam_pipeline.staging.rows import Mask, Rows
from shardmill.format import index

Rank = tuple[int, int]  # The lower, the sooner an image is chosen.


@dataclasses.dataclass(frozen=True)
class LimitTask:
    """Batches of rows, and ranks by class: first their own lowest, and later the highest that is chosen."""

    batches: list[RowBatch]
    ranks: dict[str, list[Rank]] = dataclasses.field(default_factory=dict)


def make_limit_tasks(job: Job, listed: list[RowBatch]) -> list[LimitTask]:
    """Packs all the batches into tasks."""
    packs = batches.packed(listed, lambda batch: batch.rows / (partitions.PARTITION_ROWS / 2))
    return [LimitTask(pack) for pack in packs]


def rank(job: Job, task: LimitTask) -> list[LimitTask]:
    """Finds the lowest ranks of each class among one task's rows."""
    if not job.options.limit:
        return [task]
    table = job.staging.load(InputRow, (batch.where for batch in task.batches))
    by_class = collections.defaultdict(list)
    for name, own in _ranked(job, table.filter(_competes(table))):
        by_class[name].append(own)
    return [LimitTask(task.batches, {name: _lowest(job, ranks) for name, ranks in by_class.items()})]


def set_cutoffs(job: Job, tasks: list[LimitTask]) -> list[LimitTask]:
    """Hands every task the highest rank that each class has room for."""
    lowest: dict[str, list[Rank]] = collections.defaultdict(list)
    for name, ranks in (entry for task in tasks for entry in task.ranks.items()):
        lowest[name] = _lowest(job, [*lowest[name], *ranks])
    return [LimitTask(task.batches, {name: lowest[name][-1:] for name in task.ranks}) for task in tasks]


def apply_limit(job: Job, task: LimitTask) -> list[RowBatch]:
    """Leaves out the rows of one task that rank too high."""
    if not job.options.limit:
        return task.batches
    tables = (_limited(job, job.staging.load(InputRow, [batch.where]), task.ranks) for batch in task.batches)
    return [
        dataclasses.replace(after, has_changes=before.has_changes, is_partly_read=before.is_partly_read)
        for before, after in zip(task.batches, job.save(tables), strict=True)
    ]


def _limited(job: Job, table: Rows, cutoffs: dict[str, list[Rank]]) -> Rows:
    competing, others = rows.partition(table, _competes(table))
    reasons = [index.OVER_THE_LIMIT * (own > cutoffs[name][0]) for name, own in _ranked(job, competing)]
    return rows.concat(rows.put(competing, left_out=reasons), others)


def _competes(table: Rows) -> Mask:
    return row_states.is_input(table) & rows.are_empty(table, "problem", "left_out")


def _ranked(job: Job, table: Rows) -> list[tuple[str, Rank]]:
    labels = table["input_label"].to_pylist() if job.target.is_one_class else [""] * len(table)
    classes = {label: label and (job.target.corrected(label, job.vocabulary) or "") for label in set(labels)}
    hashes = rows.hashes(table["source"].to_pylist(), job.options.seed + (2 << 32)) >> 1
    firsts = hashes | np.where(table["was_selected"].to_numpy(), 0, 1 << 62)
    # A table may name one image in several rows.
    ranks = zip(firsts.tolist(), table["position"].to_pylist(), strict=True)
    return list(zip(map(classes.__getitem__, labels), ranks, strict=True))


def _lowest(job: Job, ranks: list[Rank]) -> list[Rank]:
    return heapq.nsmallest(job.options.limit or 0, ranks)
