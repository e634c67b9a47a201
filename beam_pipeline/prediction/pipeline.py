"""The transforms that run a model. The pipeline of `predict`, like that of `build`, passes only places in staging."""

import os
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.shared import Shared

from beam_pipeline.engine.listing import SurveyTables, joined
from beam_pipeline.engine.transforms import Context, OnAll, OnEach, check_is_start, on_worker
from beam_pipeline.options import PredictOptions
from beam_pipeline.prediction import incremental, publishing, steps
from beam_pipeline.prediction.job import PredictJob
from beam_pipeline.prediction.model import Model, Row
from beam_pipeline.prediction.parts import Part
from beam_pipeline.sources import base
from beam_pipeline.staging import shared_paths
from beam_pipeline.staging.batches import RowBatch
from shardmill import storage
from shardmill.errors import Rejected, ShardmillError, UsageError
from shardmill.format import file_stamps
from shardmill.images import image_files

_IMAGES_AT_ONCE = 32


class Predict(beam.PTransform):
    """Runs an exported model over a collection of paths, or of pairs of a name and a file's bytes.

    For a `transform`, an element may be a tuple that ends in a dict of fields. It gives a dict for each,
    with the columns of `predictions.parquet`. That of an unreadable image has an `error`.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, top: int = 3, features: bool = False, transform: Any = None
    ) -> None:
        super().__init__()
        self._model = Model.at(model, PredictOptions.from_keywords({"top": top, "features": features}), transform)

    def expand(self, images: beam.PCollection) -> beam.PCollection:
        if not isinstance(images, beam.PCollection):
            raise UsageError("Predict needs a collection of images. For a folder or a table, use PredictImages.")
        batches = images | beam.BatchElements(_IMAGES_AT_ONCE, _IMAGES_AT_ONCE)
        return batches | beam.FlatMap(_predicted, self._model, shared_paths.visible([self._model.path]), os.getcwd())


class PredictImages(beam.PTransform):
    """Runs an exported model over an input, inside your own pipeline.

    Takes the arguments of `predict`. Apply it to the pipeline itself; it gives a collection of one element, the path
    of `predictions.parquet`, once that is whole. Nothing is written until the pipeline runs.
    """

    def __init__(
        self, model: str | os.PathLike[str], input: Any, output: str | os.PathLike[str], **options: Any
    ) -> None:
        super().__init__()
        self._job = PredictJob.from_inputs(model, input, output, *PredictOptions.and_transform(options))

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        check_is_start(begin, "PredictImages", "Predict")
        return predict_pipeline(begin, self._job.with_new_id(), Shared())


class ReuseEarlier(beam.PTransform):
    """Takes batches of listed images. Gives the earlier predictions that still hold, and batches of the rest."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context

    def expand(self, listed: beam.PCollection) -> beam.PCollection:
        tasks = listed | OnAll(incremental.make_send_tasks, self._context)
        sent = tasks | OnEach(incremental.send, self._context, carried=RowBatch)
        return joined(sent, len(incremental.JOINS), incremental.join, self._context)


def predict_pipeline(begin: beam.Pipeline | beam.pvalue.PBegin, request: PredictJob, pool: Shared) -> beam.PCollection:
    """Adds the whole job to a pipeline, and returns a collection with the path of the predictions."""
    job = begin | beam.Create([request]).with_output_types(PredictJob) | beam.Map(_staged)
    job = job if request.source.is_surveyed else job | SurveyTables(pool)
    context = Context(job, pool)
    listed = job | beam.FlatMap(_scan_tasks) | OnEach(steps.scan, context)
    found = joined(listed, request.source.joins, steps.join, context) | ReuseEarlier(context)
    parts = found | OnAll(steps.predict_tasks, context) | OnEach(steps.predict, context, carried=Part)
    return parts | OnAll(publishing.publish, context)


def _staged(job: PredictJob) -> PredictJob:
    with on_worker(job.shared_paths):
        if job.has_published():
            raise ShardmillError(f"This pipeline has already written {job.output}. To update it, make a new pipeline.")
        return job.staged()


def _scan_tasks(job: PredictJob) -> Iterator[Any]:
    with on_worker(job.shared_paths):
        yield from job.source.tasks(job.staging)


def _predicted(elements: list[Any], model: Model, paths: tuple[str, ...], working_folder: str) -> list[Row]:
    with on_worker(paths):
        store = storage.at(elements[0] if isinstance(elements[0], str) else "")
        images = list(store.each(lambda element: _with_fields(element, working_folder), elements))
        return pa.Table.from_pylist(list(model.rows(images)), model.schema).to_pylist()


def _with_fields(element: Any, working_folder: str) -> tuple[Row, base.Image, Row]:
    match element:
        case (path, dict() as fields):
            return *_read(path, working_folder), fields
        case (name, data, dict() as fields):
            return *_read((name, data), working_folder), fields
    return *_read(element, working_folder), {}


def _read(element: Any, working_folder: str) -> tuple[Row, base.Image]:
    """Returns the cells that name an element, and its file's bytes or why there are none."""
    match element:
        case (str() as name, bytes() as data):
            return {"source": name, "size": len(data), "stamp": 0}, data
        case str() | os.PathLike():
            file = {"source": os.fspath(element), "size": 0, "stamp": 0}
            try:
                path = storage.normalise(element, working_folder)
                if not (found := storage.at(path).stat(path)):
                    raise Rejected("there is no such file")
                data = image_files.read(path, found.size)
                return file | {"size": found.size, "stamp": file_stamps.of(found)}, data
            except (Rejected, UsageError) as reason:
                return file, Rejected(str(reason))
    raise UsageError(f"An element is the {type(element).__name__} {element!r:.60}. Give a path, or a name and bytes.")
