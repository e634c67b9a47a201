"""`--limit`: chooses the images before any is decoded. The last version's come first, and then the lowest hashes."""

import dataclasses

import numpy as np
import pyarrow as pa

from beam_pipeline.job import Job
from beam_pipeline.staging import batches, partitions, row_states, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.row_types import InputRow, RankRow
from beam_pipeline.staging.rows import Ints, Mask, Rows
from shardmill.format import index
from shardmill.storage import Range

_IS_NEW = 1 << 62  # Added to the rank of an image that the last version did not select.


@dataclasses.dataclass(frozen=True)
class LimitTask:
    """Batches of rows, and staged RankRows: first their own lowest, and later those of the whole input."""

    batches: list[RowBatch]
    lowest: Range | None = None


def make_limit_tasks(job: Job, listed: list[RowBatch]) -> list[LimitTask]:
    """Packs all the batches into tasks."""
    packs = batches.packed(listed, lambda batch: batch.rows / (partitions.PARTITION_ROWS / 2))
    return [LimitTask(pack) for pack in packs]


def rank(job: Job, task: LimitTask) -> list[LimitTask]:
    """Stages the lowest ranks of each class among one task's rows."""
    if not job.options.limit:
        return [task]
    table = job.staging.load(InputRow, (batch.where for batch in task.batches))
    return [LimitTask(task.batches, *job.staging.save([_lowest(job, _ranked(job, table).filter(_competes(table)))]))]


def choose(job: Job, tasks: list[LimitTask]) -> list[LimitTask]:
    """Hands every task the ranks that each class has room for."""
    lowest = RankRow.concat([])
    for where in filter(None, (task.lowest for task in tasks)):
        lowest = _lowest(job, rows.concat(lowest, job.staging.load(RankRow, [where])))
    (chosen,) = job.staging.save([lowest])
    return [LimitTask(task.batches, chosen if task.lowest else None) for task in tasks]


def apply_limit(job: Job, task: LimitTask) -> list[RowBatch]:
    """Leaves out the rows of one task that were not chosen. They go into a batch that needs no reading."""
    if not task.lowest:
        return task.batches
    table = job.staging.load(InputRow, (batch.where for batch in task.batches))
    chosen = job.staging.load(RankRow, [task.lowest])["rank"].to_numpy()
    is_over = _competes(table) & ~np.isin(_ranks(job, table), chosen)
    numbers = np.repeat(np.arange(len(task.batches)), [batch.rows for batch in task.batches])[~is_over]
    kept = job.save(rows.slices(table.filter(~is_over), numbers))
    before = (task.batches[number] for number in np.unique(numbers))
    over = job.save([rows.put(table.filter(is_over), left_out=index.OVER_THE_LIMIT)])
    return over + [
        dataclasses.replace(batch, has_changes=own.has_changes, is_partly_read=own.is_partly_read)
        for batch, own in zip(kept, before, strict=True)
    ]


def _competes(table: Rows) -> Mask:
    return row_states.is_input(table) & rows.are_empty(table, "problem", "left_out")


def _ranks(job: Job, table: Rows) -> Ints:
    hashes = rows.hashes(table["source"].to_pylist(), job.options.seed + (2 << 32))
    # A table may name one image in several rows, so the lowest bits come from the row's number.
    return (
        hashes >> 33 << 32
        | (hashes + table["position"].to_numpy()) & 0xFFFFFFFF
        | np.where(table["was_selected"].to_numpy(), 0, _IS_NEW)
    )


def _ranked(job: Job, table: Rows) -> Rows:
    ranked = RankRow.new(len(table), rank=_ranks(job, table))
    if not job.target.is_one_class:
        return ranked
    labels = table["input_label"].combine_chunks().dictionary_encode()
    classes = [job.target.corrected(label, job.vocabulary) or "" for label in labels.dictionary.to_pylist()]
    return rows.put(ranked, label=pa.array(classes, pa.string()).take(labels.indices))


def _lowest(job: Job, ranked: Rows) -> Rows:
    ranked = rows.ordered(ranked, "label", "rank")
    classes = ranked["label"].combine_chunks().dictionary_encode().indices.to_numpy()
    return ranked.filter(np.arange(len(ranked)) - np.searchsorted(classes, classes) < (job.options.limit or 0))
