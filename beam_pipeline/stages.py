"""The shapes of stage that the pipeline is made of. Each wraps a plain function of the job."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows

from beam_pipeline import local
from beam_pipeline.exchange import Bucket, Key, Piece
from beam_pipeline.job import Job
from shardmill.errors import ShardmillError

Step = Callable[[Job, Any], Iterable[Any]]


@dataclasses.dataclass(frozen=True)
class Stages:
    """Holds keyed elements, since every stage begins with a shuffle. That also stops Dataflow from fusing them."""

    collection: beam.PCollection
    job: Job
    name: str = ""

    def named(self, name: str) -> "Stages":
        return dataclasses.replace(self, name=name)

    def decide(self, step: Step) -> "Stages":
        """Runs the step once on all results so far, which are counts and never rows. It gives tasks."""
        return self._then(step, beam.FlatMap(_decide, self.job, step))

    def work(self, step: Step) -> "Stages":
        """Runs the step on each task, in parallel."""
        return self._then(step, beam.ParDo(_Work(self.job, step, on_buckets=False)))

    def regroup(self, step: Step) -> "Stages":
        """Runs the step on each bucket, which is all the pieces of rows that have one key."""
        return self._then(step, beam.ParDo(_Work(self.job, step, on_buckets=True)))

    def finish(self, step: Step) -> beam.PCollection:
        return self._then(step, beam.FlatMap(_run_once, self.job, step)).collection

    def _then(self, step: Step, transform: beam.PTransform) -> "Stages":
        label = f"{self.name}: {step.__name__}"
        grouped = self.collection | f"{label} shuffle" >> beam.GroupByKey()
        return dataclasses.replace(self, collection=grouped | label >> transform)


@contextlib.contextmanager
def _explaining_storage_errors() -> Iterator[None]:
    """Beam would turn an error that has an errno into a RuntimeError."""
    try:
        yield
    except OSError as error:
        raise ShardmillError(
            f"Storage failed: {error}. The last version is untouched. Fix the cause and run the build again."
        ) from error


def _decide(group: tuple[int, Iterable[Any]], job: Job, step: Step) -> Iterator[tuple[int, Any]]:
    workers = local.workers_of(job.claim.build_id)
    for number, task in enumerate(_run_once(group, job, step)):
        workers.expect(task)
        yield number, task


def _run_once(group: tuple[int, Iterable[Any]], job: Job, step: Step) -> Iterator[Any]:
    with _explaining_storage_errors():
        yield from step(job, list(group[1]))


class _Work(beam.DoFn):
    """Hands elements to the local run's processes, or runs them in place on any other runner."""

    def __init__(self, job: Job, step: Step, on_buckets: bool) -> None:
        self._job, self._step, self._on_buckets = job, step, on_buckets

    def start_bundle(self) -> None:
        self._queue = local.workers_of(self._job.claim.build_id).queue(self._step, self._job)

    def process(self, group: Any) -> Iterator[Any]:
        key, values = group
        with _explaining_storage_errors():
            for task in [Bucket(Key(*key), list(values))] if self._on_buckets else values:
                yield from map(_keyed, self._queue.submit(task))

    def finish_bundle(self) -> Iterator[Any]:
        with _explaining_storage_errors():
            for result in self._queue.drain():
                yield GlobalWindows.windowed_value(_keyed(result))


def _keyed(result: Any) -> Any:
    """A piece of rows has a key of its own. Any other result is for the one step that decides next."""
    for name, count in getattr(result, "counters", {}).items():
        Metrics.counter("shardmill", name).inc(count)
    return (tuple(result.key), result.where) if isinstance(result, Piece) else (0, result)
