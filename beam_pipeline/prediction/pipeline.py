"""The pipeline of `predict`: list, run the model, publish. Like that of `build`, it passes only places in staging."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.ml.inference.base import ModelHandler, RunInference
from apache_beam.utils.shared import Shared

from beam_pipeline.engine.pool import Pool
from beam_pipeline.engine.transforms import Context, OnAll, OnEach, Spread, explaining_storage_errors
from beam_pipeline.options import PredictOptions
from beam_pipeline.prediction import publishing, steps
from beam_pipeline.prediction.job import PredictJob
from beam_pipeline.prediction.parts import Part
from shardmill.prediction.predictor import Predictor


class PredictImages(beam.PTransform):
    """Runs an exported model over an input, inside your own pipeline.

    Takes the arguments of `predict`. Apply it to the pipeline itself; it gives a collection of one element, the path
    of `predictions.parquet`, once that is whole. Nothing is written until the pipeline runs.
    """

    def __init__(
        self, model: str | os.PathLike[str], input: Any, output: str | os.PathLike[str], **options: Any
    ) -> None:
        super().__init__()
        self._job = PredictJob.from_inputs(model, input, output, PredictOptions.from_keywords(options))

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        return predict_pipeline(begin, self._job.with_new_id(), Shared())


def predict_pipeline(begin: beam.Pipeline | beam.pvalue.PBegin, request: PredictJob, pool: Shared) -> beam.PCollection:
    """Adds the whole job to a pipeline, and returns a collection with the path of the predictions."""
    job = begin | beam.Create([request]).with_output_types(PredictJob) | beam.Map(PredictJob.staged)
    context = Context(job, pool)
    listed = job | beam.FlatMap(_scan_tasks) | OnEach(steps.scan, context)
    tasks = listed | OnAll(steps.predict_tasks, context) | Spread(pool)
    parts = tasks | beam.Map(lambda task: [task]) | RunInference(_Handler(request, pool))
    return parts | OnAll(publishing.publish, context)


class _Handler(ModelHandler):
    """Beam loads its model once in each worker. An element is already a batch of images."""

    def __init__(self, job: PredictJob, pool: Shared) -> None:
        super().__init__()
        self._job, self._pool = job, pool

    def load_model(self) -> Predictor:
        with explaining_storage_errors():
            return steps.load_model(self._job)

    def should_skip_batching(self) -> bool:
        return True

    def run_inference(
        self, batch: Sequence[steps.PredictTask | Part], model: Predictor, inference_args: Any = None
    ) -> list[Part]:
        (task,) = batch
        if isinstance(task, Part):  # It is from the earlier result.
            return [task]
        with explaining_storage_errors():
            part = steps.predict(self._job, task, model)
        self._pool.acquire(Pool).progress.done(task)
        return [part]


def _scan_tasks(job: PredictJob) -> Iterator[Any]:
    with explaining_storage_errors():
        yield from job.source.tasks(job.staging)
