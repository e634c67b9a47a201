"""The three shapes of stage that the pipeline is made of. Each wraps a plain function of the job."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindows

from beam_pipeline import local
from beam_pipeline.job import Job

Step = Callable[[Job, Any], Iterable[Any]]


@dataclasses.dataclass(frozen=True)
class Stages:
    collection: beam.PCollection
    job: Job
    name: str = ""

    def named(self, name: str) -> "Stages":
        return dataclasses.replace(self, name=name)

    def work(self, step: Step) -> "Stages":
        """Runs the step on each element, in parallel."""
        return self._then(step, "", beam.ParDo(_Work(self.job, step)))

    def regroup(self, step: Step) -> "Stages":
        """Takes keyed pieces of rows, and runs the step on each key's bucket."""
        grouped = self._then(step, "group", beam.GroupByKey())
        return grouped._then(step, "bucket", beam.Map(_as_bucket)).work(step)

    def decide(self, step: Step) -> "Stages":
        """Runs the step once on all elements, which are counts and never rows, and spreads what it gives."""
        decided = self._gathered(step)._then(step, "", beam.FlatMap(_decide, self.job, step))
        # Without a shuffle here, Dataflow would fuse the next step onto this one worker.
        return decided._then(step, "spread", beam.GroupByKey())._then(step, "unkey", beam.FlatMap(_values))

    def finish(self, step: Step) -> beam.PCollection:
        return self._gathered(step)._then(step, "", beam.FlatMap(_finish, self.job, step)).collection

    def _gathered(self, step: Step) -> "Stages":
        return self._then(step, "key", beam.Map(_one_key))._then(step, "gather", beam.GroupByKey())

    def _then(self, step: Step, role: str, transform: beam.PTransform) -> "Stages":
        label = f"{self.name}: {step.__name__} {role}".strip()
        return dataclasses.replace(self, collection=self.collection | label >> transform)


def _one_key(element: Any) -> tuple[int, Any]:
    return 0, element


def _values(group: tuple[Any, Iterable[Any]]) -> Iterable[Any]:
    return group[1]


def _as_bucket(group: tuple[Any, Iterable[Any]]) -> tuple[Any, list[Any]]:
    return group[0], list(group[1])


def _decide(group: tuple[int, Iterable[Any]], job: Job, step: Step) -> Iterator[tuple[int, Any]]:
    workers = local.workers_of(job.claim.build_id)
    for number, task in enumerate(step(job, list(group[1]))):
        workers.expect(task)
        yield number, task


def _finish(group: tuple[int, Iterable[Any]], job: Job, step: Step) -> Iterable[Any]:
    return step(job, list(group[1]))


class _Work(beam.DoFn):
    """Hands elements to the local run's processes, or runs them in place on any other runner."""

    def __init__(self, job: Job, step: Step) -> None:
        self._job, self._step = job, step

    def start_bundle(self) -> None:
        self._queue = local.workers_of(self._job.claim.build_id).queue(self._step, self._job)

    def process(self, element: Any) -> Iterator[Any]:
        yield from map(_counted, self._queue.submit(element))

    def finish_bundle(self) -> Iterator[Any]:
        for result in self._queue.drain():
            yield GlobalWindows.windowed_value(_counted(result))


def _counted(result: Any) -> Any:
    for name, count in getattr(result, "counters", {}).items():
        Metrics.counter("shardmill", name).inc(count)
    return result
