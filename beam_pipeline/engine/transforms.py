"""Three transforms that run a step, which is a plain function of the job and one element.

Each takes its label from the step's name, and its element types from the step's annotations. Each begins with a
GroupByKey, which also keeps Dataflow from fusing a step with the one that made its tasks. Reshuffle and CombineGlobally
would do as well, but they add several transforms to the graph, and each of those costs a local build about 5 ms.
"""

import contextlib
import dataclasses
import types
import typing
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.shared import Shared

from beam_pipeline.engine.pool import Pool, TaskQueue
from beam_pipeline.staging import shared_paths
from beam_pipeline.staging.partitions import Partition, PartitionId, Scattered
from shardmill.errors import ShardmillError, UsageError

Step = Callable[[Any, Any], Iterable[Any]]
_NO_PARTITION = (0, 0)  # The key of carried elements.


@dataclasses.dataclass(frozen=True)
class Context:
    """What every step is run with."""

    job: beam.PCollection  # One element, which steps get as a side input.
    pool: Shared  # Holds the pool of a local run. On any other runner, each worker gets a Pool with no processes.


class _StepTransform(beam.PTransform):
    def __init__(self, step: Step, context: Context, carried: type | types.UnionType | None = None) -> None:
        """Elements of the type `carried` pass by the step, to one further down the chain."""
        super().__init__(step.__name__)
        self._step, self._context, self._carried = step, context, carried

    def _run(self, keyed: beam.PCollection, inputs: Callable[..., Iterable[Any]], pool: Shared | None) -> Any:
        """Groups the elements, and runs the step on the `inputs` of each key and its values."""
        (result_type,) = typing.get_args(typing.get_type_hints(self._step)["return"])
        result_type = result_type | self._carried if self._carried else result_type
        # Not AsSingleton: Dask repeats an element that lies upstream of both the main input and a side input.
        run = beam.ParDo(_RunStep(self._step, inputs, pool, self._carried or ()), AsList(self._context.job))
        return keyed | beam.GroupByKey() | "Run" >> run.with_output_types(result_type)


class OnAll(_StepTransform):
    """Runs a step once, on a list of all the elements. These must be counts or places, and never rows."""

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        return self._run(elements | _keyed(_with_one_key), _as_one_list, pool=None)


class OnEach(_StepTransform):
    """Runs a step on each task, in parallel."""

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        return self._run(tasks | _keyed(_with_own_key, self._context.pool), _one_by_one, self._context.pool)


class OnEachPartition(_StepTransform):
    """Gathers scattered rows into their partitions, and runs a step on each partition, in parallel."""

    def expand(self, scattered: beam.PCollection) -> beam.PCollection:
        return self._run(scattered | _keyed(_with_partition_key), _as_partition, self._context.pool)


def _with_one_key(element: Any) -> tuple[int, Any]:
    return 0, element


def _as_one_list(key: int, elements: Iterable[Any]) -> list[list[Any]]:
    return [list(elements)]


def _with_own_key(task: Any, pool: Shared) -> tuple[str, Any]:
    pool.acquire(Pool).progress.expect(task)
    return uuid.uuid4().hex, task


def _one_by_one(key: str, tasks: Iterable[Any]) -> Iterable[Any]:
    return tasks


def _with_partition_key(scattered: Any) -> tuple[tuple[int, int], Any]:
    if not isinstance(scattered, Scattered):
        return _NO_PARTITION, scattered
    return (scattered.partition.number, scattered.partition.total), scattered.where


def _as_partition(key: tuple[int, int], values: Iterable[Any]) -> Iterable[Any]:
    return values if tuple(key) == _NO_PARTITION else [Partition(PartitionId(*key), list(values))]


class _DoFn(beam.DoFn):
    def __dir__(self) -> list[str]:
        """Lists only `process`.

        Beam searches every listed method for state and timers, eight times over. We use neither.
        """
        return ["process"]


class _AddKey(_DoFn):
    def __init__(self, add_key: Callable[..., Any], *arguments: Any) -> None:
        self._add_key, self._arguments = add_key, arguments

    def process(self, element: Any) -> Iterator[Any]:
        yield self._add_key(element, *self._arguments)


def _keyed(add_key: Callable[..., Any], *arguments: Any) -> beam.PTransform:
    return "Key" >> beam.ParDo(_AddKey(add_key, *arguments)).with_output_types(typing.get_type_hints(add_key)["return"])


class _RunStep(_DoFn):
    def __init__(self, step: Step, inputs: Callable[..., Iterable[Any]], pool: Shared | None, carried: Any) -> None:
        self._step, self._inputs, self._pool, self._carried = step, inputs, pool, carried

    def __getstate__(self) -> dict[str, Any]:
        """Dask sends a step on from one worker to another if a side input depends on it."""
        return {name: value for name, value in vars(self).items() if name != "_queue"}

    def start_bundle(self) -> None:
        self._queue = TaskQueue(self._pool.acquire(Pool) if self._pool else Pool(), self._step)

    def process(self, group: Any, jobs: Any) -> Iterator[Any]:
        with on_worker(jobs[0].shared_paths):
            for task in self._inputs(*group):
                if isinstance(task, self._carried):
                    yield task
                else:
                    yield from map(_counted, self._queue.submit(jobs[0], task))

    def finish_bundle(self) -> Iterator[Any]:
        with on_worker():
            for result in self._queue.drain():
                yield GlobalWindows.windowed_value(_counted(result))


def _counted(result: Any) -> Any:
    """Adds a result's `counters` to Beam's metrics, which a pool's process cannot reach, and returns the result."""
    for name, count in getattr(result, "counters", {}).items():
        Metrics.counter("shardmill", name).inc(count)
    return result


@contextlib.contextmanager
def on_worker(paths: tuple[str, ...] = ()) -> Iterator[None]:
    """Checks that the worker reaches the paths, and turns an OSError into a ShardmillError.

    Beam would make a RuntimeError of it. A remote runner gives back only a traceback's text, in which the launcher
    looks for the names of our two plain errors.
    """
    try:
        shared_paths.check(paths)
        yield
    except OSError as error:
        raise ShardmillError(
            f"Storage failed: {str(error).rstrip('.')}. Nothing was published. Fix the cause and run the command again."
        ) from error
    except ShardmillError as error:
        if type(error) in (ShardmillError, UsageError):
            raise
        raise (UsageError if isinstance(error, UsageError) else ShardmillError)(str(error)) from error


def check_is_start(applied_to: object, name: str, alternative: str) -> None:
    """Refuses a collection that is piped into a transform which reads its own input."""
    if not isinstance(applied_to, beam.pvalue.PBegin):
        raise UsageError(
            f"{name} reads its own input, so apply it to the pipeline: `pipeline | {name}(...)`. To pipe in a "
            f"collection, use {alternative}."
        )
