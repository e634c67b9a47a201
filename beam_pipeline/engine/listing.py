"""The parts of listing that both pipelines share: the survey of large tables, and the joins.

Their steps take any job that has a `source`, a `staging` and the method `with_source`.
"""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.utils.shared import Shared

from beam_pipeline.engine.transforms import Context, OnAll, OnEach, OnEachPartition, Step, on_worker
from beam_pipeline.sources import surveying
from beam_pipeline.staging import joins


class SurveyTables(beam.PTransform):
    """Takes a collection of one job, and gives it with a source whose tables the workers have surveyed."""

    def __init__(self, pool: Shared) -> None:
        super().__init__()
        self._pool = pool

    def expand(self, job: beam.PCollection) -> beam.PCollection:
        context = Context(job, self._pool)
        return job | beam.FlatMap(_survey_tasks) | OnEach(surveying.survey, context) | OnAll(surveying.settle, context)


def _survey_tasks(job: Any) -> Iterator[Any]:
    with on_worker(job.shared_paths):
        yield from surveying.tasks(job)


class _Join(beam.PTransform):
    def __init__(self, step: Step, context: Context) -> None:
        super().__init__()
        self._step, self._context = step, context

    def expand(self, listed: beam.PCollection) -> beam.PCollection:
        return (
            listed
            | OnAll(joins.next_join, self._context)
            | OnEach(joins.by_key, self._context, carried=joins.Listed)
            | OnEachPartition(self._step, self._context, carried=joins.Listed)
        )


def joined(listed: beam.PCollection, count: int, step: Step, context: Context) -> beam.PCollection:
    """Adds so many joins after the scan. `step` takes one partition."""
    for number in range(count):
        listed = listed | f"Join{number + 1}" >> _Join(step, context)
    return listed
