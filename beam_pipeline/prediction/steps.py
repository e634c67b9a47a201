"""The steps that list the images and run the model over them."""

import dataclasses
import time
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipeline.prediction import incremental, parts
from beam_pipeline.prediction.job import PredictJob
from beam_pipeline.prediction.parts import Part
from beam_pipeline.sources import base
from beam_pipeline.staging import batches, rows
from beam_pipeline.staging.batches import RowBatch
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


def scan(job: PredictJob, task: Any) -> list[RowBatch]:
    """Lists the images of one task, and stages their rows."""
    listed = (rows.select(table, "kind", Kind.INPUT) for table in job.source.scan(task, job.staging))
    tables = map(_with_fields_in_stamp, map(InputRow.from_listed, listed))
    ordered = (rows.ordered(table, "position", "source") for table in tables if len(table))
    found = batches.save(job.staging, (batch for table in ordered for batch in batches.for_reading(table)), True)
    # With no element at all, Beam would skip the later steps and report success.
    return found or [RowBatch(Range("", 0, 0))]


def _with_fields_in_stamp(table: Rows) -> Rows:
    """Makes an image whose fields have changed count as changed."""
    stamps = table["stamp"].to_numpy()
    return rows.put(table, stamp=np.where(stamps, stamps ^ table["fields_hash"].to_numpy(), 0))


def predict_tasks(job: PredictJob, listed: list[RowBatch]) -> list[PredictTask | Part]:
    """Returns the earlier rows that still hold, and tasks for the rest. Every runner numbers them in one order."""
    ordered = sorted((batch for batch in listed if batch.rows), key=lambda batch: list(batch.sample))
    if not ordered:
        raise job.no_images()
    kept, unseen = incremental.divide(job, ordered)
    return [*kept, *(PredictTask(*numbered) for numbered in enumerate(unseen, kept[-1].number + 1 if kept else 0))]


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
