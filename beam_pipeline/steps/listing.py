"""Phase 1, list: a row for each input, and which of them the last version already holds."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from beam_pipeline.job import Job
from beam_pipeline.staging import batches, partitions, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.partitions import Partition, Scattered, ScatterTask
from beam_pipeline.staging.row_types import Age, InputRow, ListedRow, Status
from beam_pipeline.staging.rows import Rows
from shardmill.format import index

BATCH_ROWS = 2048
BATCH_BYTES = 8 << 20
# What reading an input finds out, and an unchanged input takes from the last version instead.
_FROM_READING = (
    "status", "reason", "digest", "height", "width", "channels", "encoding", "deep_bits",
    "payload_size", "payload_hash", "earlier_shard", "earlier_place",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class ScanInput:
    """A share of the input, in the source's own terms."""

    task: Any


@dataclasses.dataclass(frozen=True)
class ScanIndex:
    """A file of the last version's index."""

    path: str


def scan_tasks(job: Job) -> Iterator[ScanInput | ScanIndex]:
    """Cuts the listing into tasks."""
    tasks = job.source.tasks(job.staging)
    yield from (ScanInput(task) for task in tasks if job.source.origin(task) not in job.unchanged_origins)
    if job.previous:
        yield from map(ScanIndex, job.previous.index)


def scan(job: Job, task: ScanInput | ScanIndex) -> list[RowBatch]:
    """Stages the rows of one task."""
    if isinstance(task, ScanIndex):
        stored = index.read(job.path(task.path))
        return _saved(job, [_earlier_rows(stored), _as_input(job, _listed_again(job, stored))])
    listed, origin = job.source.scan(task.task, job.staging), job.source.origin(task.task)
    return _saved(job, _in_small_batches(_as_input(job, rows.put(table, origin=origin)) for table in listed))


def _as_input(job: Job, listed: Rows) -> Rows:
    split, group = listed["split"] if job.split == "input" else "", listed["group"] if job.is_grouped else ""
    return rows.put(InputRow.of(listed), change="added", split=split, group=group)


def _listed_again(job: Job, stored: Rows) -> Rows:
    """The rows that listing the unchanged containers would give, taken from the index instead."""
    stored = stored.filter(~rows.having(stored, "status", Status.REMOVED))
    listed = ListedRow.of(rows.only(stored, "origin", *job.unchanged_origins))
    return rows.put(
        listed, status=np.where(rows.having(listed, "status", Status.PRESENT), Status.UNREAD, Status.REJECTED)
    )


def _earlier_rows(stored: Rows) -> Rows:
    age = np.where(rows.having(stored, "status", Status.REMOVED), Age.LONG_GONE, Age.LAST_VERSION)
    return rows.put(InputRow.of(stored), age=age, earlier_shard=stored["shard"], earlier_place=stored["place"])


def _saved(job: Job, tables: Iterable[Rows]) -> list[RowBatch]:
    return batches.save(job.staging, tables, with_sample=job.options.split_by == "order")


def _in_small_batches(tables: Iterable[Rows]) -> Iterator[Rows]:
    """Cuts by count and by bytes, so that reading can be shared out evenly."""
    for table in filter(len, tables):
        share = np.maximum(table["size"].to_numpy() / BATCH_BYTES, 1 / BATCH_ROWS)
        yield from rows.slices(table, np.ceil(share.cumsum()))


def share_out(job: Job, listed: list[RowBatch]) -> list[ScatterTask]:
    """Prepares the join of this build's rows with the last version's."""
    return partitions.scatter_tasks(listed)


def by_source(job: Job, task: ScatterTask) -> list[Scattered]:
    """Sends rows of one name to one partition."""
    table = job.staging.load(InputRow, task.places)
    return partitions.scatter_by(job.staging, table, "source", task.partitions, job.options.seed)


def compare(job: Job, partition: Partition) -> list[RowBatch]:
    """Marks unchanged inputs as read, and keeps the earlier rows as history for the plan."""
    table = job.staging.load(InputRow, partition.places)
    listed, earlier = rows.divided(table, rows.having(table, "age", Age.NOW))
    last = rows.ordered(rows.only(earlier, "age", Age.LAST_VERSION), "status", "earlier_shard", "earlier_place")

    _, by_name = rows.look_up(listed, last, "source")
    listed = rows.put(listed, change=np.where(rows.having(by_name, "status", Status.PRESENT), "changed", "added"))
    same_file, before = rows.look_up(listed, last, "source", "size", "stamp")
    unread = rows.having(listed, "status", Status.UNREAD)
    unchanged = same_file & unread & ~rows.having(listed, "stamp", 0) & job.reuses_payloads
    reused = rows.put(listed, **{name: before[name] for name in _FROM_READING}).filter(unchanged)

    history = earlier.filter(~rows.having(earlier, "status", Status.REJECTED))
    still_listed, _ = rows.look_up(history, listed, "source")
    just_gone = rows.having(history, "age", Age.LAST_VERSION) & ~still_listed
    history = rows.put(history, status=Status.REMOVED, age=np.where(just_gone, Age.JUST_GONE, history["age"]))

    settled = rows.concat(reused, history, listed.filter(~unread))
    to_read = rows.ordered(listed.filter(unread & ~unchanged), "position", "source")
    return _saved(job, [settled, *_in_small_batches([to_read])])
