"""Phase 1, list: a row for each input, and for each row of the last version's index."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_pipeline.dataset import stamps
from beam_pipeline.job import Job
from beam_pipeline.staging import batches, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.row_types import Age, InputRow, Status
from beam_pipeline.staging.rows import Rows
from shardmill.format import index
from shardmill.targets import AnnotatedTarget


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


def scan(job: Job, task: ScanInput | ScanIndex) -> list[RowBatch]:
    """Lists the rows of one task, and stages them."""
    if isinstance(task, ScanIndex):
        stored = InputRow.cast(index.read(job.path(task.path)))
        if task.is_of_stamps:
            return job.save([rows.put(stored, age=Age.RESTAMP)])
        return job.save([rows.put(stored, age=Age.LAST_VERSION), _listed_from_index(job, stored)])
    origin = job.source.origin(task.task)
    listed = (_with_options(job, rows.put(table, origin=origin)) for table in job.source.scan(task.task, job.staging))
    return job.save(batch for table in listed for batch in batches.for_reading(table))


def _with_options(job: Job, listed: Rows) -> Rows:
    """Blanks the input's own splits and groups where the options do without them."""
    split, group = listed["split"] if job.split == "input" else "", listed["group"] if job.is_grouped else ""
    if isinstance(job.target, AnnotatedTarget):  # Corrections of whole classes change what is stored.
        salt = rows.hash_bytes(repr(sorted(job.target.renamed.items())).encode())
        listed = rows.put(listed, annotation_stamp=listed["annotation_stamp"].to_numpy() ^ salt)
    return rows.put(listed, split=split, input_split=split, group=group)


def _listed_from_index(job: Job, stored: Rows) -> Rows:
    """Returns the rows that listing the unchanged containers would give."""
    stored = rows.select(
        rows.select(stored, "origin", *job.unchanged_origins), "status", Status.PRESENT, Status.REJECTED
    )
    return rows.put(
        InputRow.cast(stored.select(index.arrow_schema(index.FileColumns).names)),
        status=np.where(rows.isin(stored, "status", Status.REJECTED), Status.REJECTED, Status.UNREAD),
        label=rows.coalesce(stored["input_label"], stored["label"]),
        split=stored["input_split"],
    )
