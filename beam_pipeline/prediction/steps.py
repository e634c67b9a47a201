"""The steps that list the images and run the model over them."""

import collections
import dataclasses
import heapq
import itertools
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from beam_pipeline.prediction.job import PredictJob
from beam_pipeline.sources import base
from beam_pipeline.staging import batches, rows
from beam_pipeline.staging.batches import RowBatch
from beam_pipeline.staging.row_types import InputRow, Kind
from beam_pipeline.staging.rows import Rows
from shardmill.errors import Rejected, ShardmillError
from shardmill.prediction.predictor import Predictor
from shardmill.storage import Range
from shardmill.targets import TARGETS

MOST_SHOWN = {False: 500, True: 200}  # On the page: of the familiar pictures, and of the unfamiliar ones.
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


class ReviewCandidate(NamedTuple):
    """A picture that the page may show. The least certain comes first."""

    certainty: float
    source: str
    where: Range  # Of the batch that has its InputRow.
    answer: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Part:
    """The predictions of one task, in a staging file, and what the summary and the page need of them."""

    number: int
    file: str
    totals: collections.Counter[str]  # Of images, errors and unfamiliar ones.
    classes: collections.Counter[str]
    candidates: list[ReviewCandidate]
    span: tuple[float, float]  # When it began and ended.


def scan(job: PredictJob, task: Any) -> list[RowBatch]:
    """Lists the images of one task, and stages their rows."""
    listed = (rows.select(table, "kind", Kind.INPUT) for table in job.source.scan(task, job.staging))
    tables = map(InputRow.from_listed, listed)
    ordered = (rows.ordered(table, "position", "source") for table in tables if len(table))
    found = batches.save(job.staging, (batch for table in ordered for batch in batches.for_reading(table)), True)
    # With no element at all, Beam would skip the later steps and report success.
    return found or [RowBatch(Range("", 0, 0))]


def predict_tasks(job: PredictJob, listed: list[RowBatch]) -> list[PredictTask]:
    """Numbers the batches by their first rows, so that every runner gives one order."""
    ordered = sorted((batch for batch in listed if batch.rows), key=lambda batch: list(batch.sample))
    if not ordered:
        raise job.no_images()
    return [PredictTask(*numbered) for numbered in enumerate(ordered)]


def load_model(job: PredictJob) -> Predictor:
    """Returns the model that the job was started with."""
    predictor = Predictor(job.model, threads=job.threads)
    if predictor.checksum != job.checksum:
        raise ShardmillError(f"{job.model} was replaced while the job ran. Nothing was published. Run it again.")
    return predictor


def predict(job: PredictJob, task: PredictTask, predictor: Predictor) -> Part:
    """Reads a task's images, runs the model over them, and stages a row for each."""
    began, found = time.time(), list(_answers(job, job.staging.load(InputRow, [task.batch.where]), predictor))
    with job.staging.create() as (name, file):
        pq.write_table(pa.Table.from_pylist([_row(job, answer) for answer in found], schema(job)), file)
    answered = [answer for answer in found if "error" not in answer]
    totals = collections.Counter(images=len(found), errors=len(found) - len(answered))
    totals["unfamiliar"] = sum(bool(answer["unfamiliar"]) for answer in answered)
    target = TARGETS[job.description.target]
    named = (np.atleast_1d(target.predicted_classes(answer)).tolist() for answer in answered if job.description.labels)
    classes = collections.Counter(itertools.chain.from_iterable(named))
    candidates = (
        ReviewCandidate(target.certainty(one), one["source"], task.batch.where, one | {"features": None})
        for one in answered
    )
    return Part(task.number, name, totals, classes, least_certain(candidates), (began, time.time()))


def _answers(job: PredictJob, table: Rows, predictor: Predictor) -> Iterable[dict[str, Any]]:
    unread, rejected = rows.partition(table, rows.are_empty(table, "problem"))
    images = list(zip(unread["source"].to_pylist(), job.source.read(unread) if len(unread) else (), strict=True))
    target = TARGETS[job.description.target]
    # A mask is as large as its original until it has been compressed.
    for chunk in base.chunks(images, _MASKS_AT_ONCE * job.threads if target.predicted_columns else len(images) + 1):
        readable = [image for _, image in chunk if not isinstance(image, Rejected)]
        answers = iter(predictor(readable, top=max(2, job.options.top), features=job.options.features))
        for source, image in chunk:
            if not isinstance(image, base.NotAnImage):
                answer = {"error": str(image)} if isinstance(image, Rejected) else next(answers)
                yield answer | {"source": source} | ({} if "error" in answer else target.predicted_cells(answer))
    yield from ({"source": source, "error": reason} for source, reason in rows.tuples(rejected, "source", "problem"))


def schema(job: PredictJob) -> pa.Schema:
    """Returns the columns of `predictions.parquet`."""
    columns = {
        "source": pa.string(),
        "digest": pa.string(),
        "predicted": TARGETS[job.description.target].predicted_type,
        "confidence": pa.float32(),
        "unfamiliar": pa.bool_(),
        "error": pa.string(),
        "top_labels": pa.list_(pa.string()),
        "top_probabilities": pa.list_(pa.float32()),
    }
    columns |= TARGETS[job.description.target].predicted_columns
    return pa.schema(columns | ({"features": pa.list_(pa.float32())} if job.options.features else {}))


def _row(job: PredictJob, answer: dict[str, Any]) -> dict[str, Any]:
    if "error" in answer:
        return answer
    best = answer.get("top", [])[: job.options.top]
    return answer | {
        "predicted": TARGETS[job.description.target].predicted_classes(answer),
        "confidence": answer.get("probability"),
        "top_labels": [guess["label"] for guess in best],
        "top_probabilities": [guess["probability"] for guess in best],
    }


def least_certain(candidates: Iterable[ReviewCandidate]) -> list[ReviewCandidate]:
    """Returns those that the page has room for: the familiar ones, and then the unfamiliar."""
    found = list(candidates)
    return [
        candidate
        for is_unfamiliar, most in MOST_SHOWN.items()
        for candidate in heapq.nsmallest(
            most, (one for one in found if bool(one.answer["unfamiliar"]) is is_unfamiliar), key=lambda one: one[:2]
        )
    ]
