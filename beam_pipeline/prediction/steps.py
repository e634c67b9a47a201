"""The steps that list the images and run the model over them."""

import dataclasses
import time
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from beam_pipeline.prediction import parts, updating
from beam_pipeline.prediction.job import PredictJob
from beam_pipeline.prediction.parts import Part
from beam_pipeline.sources import base
from beam_pipeline.staging import batches, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.row_types import InputRow, Kind
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected, ShardmillError
from shardmill.prediction.predictor import Predictor
from shardmill.storage import Range
from shardmill.targets import TARGETS

_MASKS_AT_ONCE = 8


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
    tables = map(InputRow.from_listed, listed)
    ordered = (rows.ordered(table, "position", "source") for table in tables if len(table))
    found = batches.save(job.staging, (batch for table in ordered for batch in batches.for_reading(table)), True)
    # With no element at all, Beam would skip the later steps and report success.
    return found or [RowBatch(Range("", 0, 0))]


def predict_tasks(job: PredictJob, listed: list[RowBatch]) -> list[PredictTask | Part]:
    """Returns the earlier rows that still hold, and tasks for the rest. Every runner numbers them in one order."""
    ordered = sorted((batch for batch in listed if batch.rows), key=lambda batch: list(batch.sample))
    if not ordered:
        raise job.no_images()
    kept, unseen = updating.divide(job, ordered)
    return [*kept, *(PredictTask(*numbered) for numbered in enumerate(unseen, kept[-1].number + 1 if kept else 0))]


def load_model(job: PredictJob) -> Predictor:
    """Returns the model that the job was started with."""
    predictor = Predictor(job.model, threads=job.threads)
    if predictor.checksum != job.checksum:
        raise ShardmillError(f"{job.model} was replaced while the job ran. Nothing was published. Run it again.")
    return predictor


def predict(job: PredictJob, task: PredictTask, predictor: Predictor) -> Part:
    """Reads a task's images, runs the model over them, and stages a row for each."""
    began, found = time.time(), list(_rows(job, job.staging.load(InputRow, [task.batch.where]), predictor))
    part = parts.stage(
        job, task.number, pa.Table.from_pylist(found, parts.schema(job)), [task.batch.where] * len(found)
    )
    return dataclasses.replace(part, span=(began, time.time()))


def _rows(job: PredictJob, table: Rows, predictor: Predictor) -> Iterable[dict[str, Any]]:
    unread, rejected = rows.partition(table, rows.are_empty(table, "problem"))
    files = unread.select(["source", "size", "stamp"]).to_pylist()
    images = list(zip(files, job.source.read(unread) if len(unread) else (), strict=True))
    # A mask is as large as its original until it has been compressed.
    has_large_answers = TARGETS[job.description.target].predicted_columns
    for chunk in base.chunks(images, _MASKS_AT_ONCE * job.threads if has_large_answers else len(images) + 1):
        readable = [image for _, image in chunk if not isinstance(image, Rejected)]
        answers = iter(predictor(readable, top=max(2, job.options.top), features=job.options.features))
        for file, image in chunk:
            if not isinstance(image, base.NotAnImage):
                yield file | ({"error": str(image)} if isinstance(image, Rejected) else parts.cells(job, next(answers)))
    for source, reason in rows.tuples(rejected, "source", "problem"):
        yield {"source": source, "error": reason, "size": 0, "stamp": 0}
