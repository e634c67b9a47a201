"""The steps that list the images and run the model over them."""

import dataclasses
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipeline.prediction import parts
from beam_pipeline.prediction.job import PredictJob
from beam_pipeline.prediction.parts import Part
from beam_pipeline.sources import base
from beam_pipeline.staging import batches, joins, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.joins import Keyed, Listed
from beam_pipeline.staging.partitions import Partition
from beam_pipeline.staging.row_types import InputRow, Kind
from beam_pipeline.staging.rows import Rows
from shardmill.storage import Range


@dataclasses.dataclass(frozen=True)
class PredictTask:
    """A batch of listed images. `number` is its place in the output."""

    number: int
    batch: RowBatch

    @property
    def progress(self) -> tuple[str, int]:
        """For the progress bar."""
        return "Predicting", self.batch.rows


def scan(job: PredictJob, task: Any) -> list[Listed]:
    """Lists the images of one task, and stages their rows."""
    # With no element at all, Beam would skip the later steps and report success.
    return [*_staged(job, job.source.scan(task, job.staging)), RowBatch(Range("", 0, 0))]


def join(job: PredictJob, partition: Partition) -> list[Listed]:
    """Lists the images of one partition of a join, and stages their rows."""
    return _staged(job, job.source.join(partition, job.staging))


def _staged(job: PredictJob, results: Iterable[Rows | Keyed]) -> list[Listed]:
    def save(listed: Iterable[Rows]) -> list[RowBatch]:
        tables = (InputRow.from_listed(rows.select(table, "kind", Kind.INPUT)) for table in listed)
        ordered = (rows.ordered(_with_fields_in_stamp(table), "position", "source") for table in tables if len(table))
        return batches.save(job.staging, (batch for table in ordered for batch in batches.for_reading(table)), True)

    return joins.staged(job.staging, results, save)


def _with_fields_in_stamp(table: Rows) -> Rows:
    """Makes an image whose fields have changed count as changed."""
    stamps = table["stamp"].to_numpy()
    return rows.put(table, stamp=np.where(stamps, stamps ^ table["fields_hash"].to_numpy(), 0))


def predict_tasks(job: PredictJob, found: list[RowBatch | Part]) -> list[PredictTask | Part]:
    """Returns the earlier rows that still hold, and tasks for the rest. Every runner numbers them in one order."""
    kept = [one for one in found if isinstance(one, Part)]
    unseen = sorted((one for one in found if isinstance(one, RowBatch) and one.rows), key=lambda one: list(one.sample))
    if not (kept or unseen):
        raise job.no_images()
    first = max((part.number + 1 for part in kept), default=0)
    return [*kept, *(PredictTask(*numbered) for numbered in enumerate(unseen, first))]


def predict(job: PredictJob, task: PredictTask) -> list[Part]:
    """Reads a task's images, runs the model over them, and stages a row for each."""
    began, listed = time.time(), job.staging.load(InputRow, [task.batch.where])
    columns = job.field_columns
    unread, rejected = rows.partition(listed, rows.are_empty(listed, "problem"))
    files, fields = unread.select(["source", "size", "stamp"]).to_pylist(), list(job.source.fields_of(unread))
    read = zip(files, job.source.read(unread) if len(unread) else (), fields, strict=True)
    images = [(file, image, own) for file, image, own in read if not isinstance(image, base.NotAnImage)]
    found = list(job.model.rows(images))
    for source, reason in rows.tuples(rejected, "source", "problem"):
        found.append({"source": source, "error": reason, "size": 0, "stamp": 0})
    for row, own in zip(found, [*(own for *_, own in images), *job.source.fields_of(rejected)], strict=True):
        row.update({field.name: own[column.name] for column, field in columns.items()})
    part = parts.stage(job, task.number, pa.Table.from_pylist(found, job.schema), [task.batch.where] * len(found))
    return [dataclasses.replace(part, span=(began, time.time()))]
