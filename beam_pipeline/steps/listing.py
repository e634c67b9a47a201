"""Phase 1, list: a row for each input, and for each row of the last version's index."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from beam_pipeline.dataset import stamps
from beam_pipeline.job import Job
from beam_pipeline.staging import batches, index_rows, joins, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.joins import Keyed, Listed
from beam_pipeline.staging.partitions import Partition
from beam_pipeline.staging.row_types import InputRow, Kind
from beam_pipeline.staging.rows import Rows
from shardmill.format import index


@dataclasses.dataclass(frozen=True)
class ScanInput:
    """A share of the input, in the source's own terms."""

    task: Any


@dataclasses.dataclass(frozen=True)
class ScanIndex:
    """A file of the last version's index, or of the stamps that were noted since."""

    path: str
    is_of_stamps: bool = False


def scan_tasks(job: Job) -> Iterator[ScanInput | ScanIndex]:
    """Cuts the listing into tasks."""
    tasks = job.source.tasks(job.staging)
    yield from (ScanInput(task) for task in tasks if job.source.origin(task) not in job.unchanged_origins)
    if job.previous:
        yield from map(ScanIndex, job.previous.index)
        yield from (ScanIndex(path, is_of_stamps=True) for path in stamps.files(job.output))


def scan(job: Job, task: ScanInput | ScanIndex) -> list[Listed]:
    """Lists the rows of one task, and stages them."""
    if isinstance(task, ScanIndex):
        kind = Kind.NOTED_STAMP if task.is_of_stamps else Kind.EARLIER
        earlier = index_rows.from_index(index.read(job.path(task.path)), kind)
        unchanged = rows.select(earlier, "origin", *(() if task.is_of_stamps else job.unchanged_origins))
        return [*job.save([earlier, InputRow.from_listed(index_rows.as_listed(unchanged))])]
    return _staged(job, job.source.scan(task.task, job.staging), job.source.origin(task.task))


def join(job: Job, partition: Partition) -> list[Listed]:
    """Lists the rows of one partition of a join, and stages them."""
    return _staged(job, job.source.join(partition, job.staging), origin="")


def _staged(job: Job, results: Iterable[Rows | Keyed], origin: str) -> list[Listed]:
    def save(tables: Iterable[Rows]) -> list[RowBatch]:
        listed = (InputRow.from_listed(_with_options(job, rows.put(table, origin=origin))) for table in tables)
        return job.save(batch for table in listed for batch in batches.for_reading(table))

    return joins.staged(job.staging, results, save)


def _with_options(job: Job, listed: Rows) -> Rows:
    """Blanks the input's own splits and groups where the options do without them."""
    # A fitted annotation has its classes corrected, so it is out of date when those corrections change.
    salt, own = rows.hash_bytes(repr(sorted(job.vocabulary.renamed.items())).encode()), listed["annotation_stamp"]
    only_test = np.where(rows.isin(listed, "input_split", "test"), "test", "") if job.keeps_own_test else ""
    own_split = listed["input_split"] if job.split == "input" else only_test
    return rows.put(
        listed,
        input_split=pc.if_else(rows.isin(listed, "is_held_out", 1), "test", own_split)
        if job.options.holdout
        else own_split,
        group=listed["group"] if job.is_grouped else "",
        annotation_stamp=np.where(own, own.to_numpy() ^ salt, 0),
    )
