"""Beam's options and runners."""

import argparse
import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    PortableOptions,
    StandardOptions,
    TestOptions,
)
from apache_beam.portability.api import beam_job_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import PipelineRunner, PipelineState, create_runner
from apache_beam.utils.shared import Shared

from beam_pipeline.engine.pool import Pool
from beam_pipeline.job import Request
from beam_pipeline.launch import failures
from beam_pipeline.launch.runner_kinds import RunnerKind, runner_kind
from beam_pipeline.options import BuildOptions, Flags, PredictOptions
from beam_pipeline.sources.files.inputs import Input
from beam_pipeline.sources.files.tree import Tree
from beam_pipeline.sources.read.folder import FolderReader
from beam_pipeline.sources.recipe.parts import Part
from beam_pipeline.sources.source import Source
from shardmill import storage
from shardmill.cli import refuse_unknown
from shardmill.errors import ShardmillError, UsageError


class _Options(PipelineOptions):
    """Beam asks for a view of its options at every transform, and would build a parser for each."""

    view_as = functools.lru_cache(maxsize=32)(PipelineOptions.view_as)


@dataclasses.dataclass
class Runner:
    """A Beam runner with its checked options."""

    engine: PipelineRunner
    options: PipelineOptions
    kind: RunnerKind
    service_errors: tuple[type[Exception], ...] = ()
    follow: Callable[[Any], contextlib.AbstractContextManager[object]] = contextlib.nullcontext  # Given the result.
    may_be_running: bool = False

    def __post_init__(self) -> None:
        self.name = type(self.engine).__name__.removesuffix("Runner").replace("Portable", "Beam")
        # A job is sure to end with this process only if its workers are threads of it.
        is_loopback = self.options.view_as(PortableOptions).environment_type == "LOOPBACK"
        self.ends_with_launcher = self.kind is RunnerKind.LOCAL or (is_loopback and _is_portable(self.engine))

    @property
    def is_dry_run(self) -> bool:
        """Whether the job is only to be checked."""
        return bool(self.options.view_as(TestOptions).dry_run)

    @property
    def is_detached(self) -> bool:
        """Whether the job is submitted and not waited for."""
        return self.kind is RunnerKind.DATAFLOW and bool(
            self.options.view_as(GoogleCloudOptions).template_location
            or self.options.view_as(StandardOptions).no_wait_until_finish
        )

    def run(self, graph: Callable[[beam.Pipeline, Any, Shared], object], request: object, pool: Pool) -> None:
        """Runs the pipeline that `graph` makes for a request, and waits for it unless the options say not to."""
        try:
            pipeline = beam.Pipeline(self.engine, self.options)
        except ValueError as error:
            raise UsageError(f"Beam refused its options. {error}") from None
        shared_pool, result = Shared(), None
        shared_pool.acquire(lambda: pool)
        graph(pipeline, request, shared_pool)
        try:
            with failures.unlogged():
                result = pipeline.run()
                self.may_be_running = not self.ends_with_launcher
                if self.is_dry_run:
                    return
                with self.follow(result):
                    if self.is_detached:
                        return
                    state = result.wait_until_finish()
        except ShardmillError as error:
            self.may_be_running = False
            raise failures.without_step(error) from None
        except KeyboardInterrupt as interrupt:
            if self.kind is RunnerKind.OTHER:
                interrupt.add_note(failures.after_interrupt(self.name, self.may_be_running))
            raise
        except self.service_errors as error:
            raise self._unfinished(error, result) from None
        self.may_be_running = False
        if state not in (PipelineState.DONE, None):
            raise failures.job_error(self.name, state, "See the runner's logs.")

    def _unfinished(self, error: Exception, result: Any) -> ShardmillError:
        """Asks for the state of the job, if it was submitted, and says whether it may still be running."""
        if result is None:
            return failures.submission_error(self.name, error)
        state = None
        with contextlib.suppress(*self.service_errors):
            state = result.state
        self.may_be_running &= not PipelineState.is_terminal(state)
        if self.may_be_running:
            return failures.lost_job_error(self.name, state, error)
        return failures.job_error(self.name, state, str(error))


@contextlib.contextmanager
def chosen(beam_args: list[str], paths: list[tuple[str, Any]], packages: Sequence[str] = ()) -> Iterator[Runner]:
    """Returns the runner that Beam's arguments ask for.

    The workers must be able to reach the `paths`, which come by option. Dataflow installs the `packages`.
    """
    kind = runner_kind(beam_args)
    check_flags(beam_args, allows_server_flags=kind is RunnerKind.OTHER)
    options = _Options(beam_args, pipeline_type_check=False)
    engine = _local_engine(options) if kind is RunnerKind.LOCAL else _named_engine(options)
    if _is_portable(engine):
        _check_flags_with_server(engine, beam_args)
    elif kind is RunnerKind.OTHER:
        check_flags(beam_args)
    if kind is not RunnerKind.DATAFLOW:
        if options.view_as(TestOptions).dry_run:
            raise UsageError("--dry_run needs --runner=DataflowRunner. Any other runner would ignore it and run.")
        yield Runner(engine, options, kind, service_errors=(Exception,) if kind is RunnerKind.OTHER else ())
        return
    from beam_pipeline.launch import dataflow, dataflow_progress  # Their clients take a while to load.

    with dataflow.prepared(options, paths, packages):
        follow = functools.partial(dataflow_progress.following, engine, options)
        yield Runner(engine, options, kind, service_errors=dataflow.FAILURES, follow=follow)


def dry_run_request(inputs: list[Any], output: str | os.PathLike[str], flags: Flags) -> Request:
    """Returns a request for a dry run, which builds the graph and must not look at any storage."""
    options, parts = (
        BuildOptions(**{name: value for name, value in flags.items() if value != "auto"}),
        [Part(files="*")],
    )
    data, output = storage.normalise(inputs[0] if inputs else output), storage.normalise(output)
    source = Source([FolderReader(Input(data, Tree(data, output)), parts, options.for_any_target)], [parts])
    return Request(source, output, options, has_history=False)


def _local_engine(options: PipelineOptions) -> PipelineRunner:
    """Returns FnApiRunner, even when DirectRunner is asked for. That would download Prism and run it instead."""
    if options.view_as(DirectOptions).direct_running_mode != "in_memory":
        raise UsageError(
            "--direct_running_mode opens ports on every interface and hangs if a worker dies. Use --workers."
        )
    options.view_as(StandardOptions).runner = "FnApiRunner"
    return FnApiRunner()


def _named_engine(options: PipelineOptions) -> PipelineRunner:
    try:
        engine = create_runner(options.view_as(StandardOptions).runner)
        if _is_portable(engine):
            engine.default_environment(options)  # It fills in --environment_type.
    except (ValueError, ImportError) as error:
        raise UsageError(f"--runner is not available with these options. {error}") from None
    return engine


def _is_portable(engine: PipelineRunner) -> bool:
    """Whether it hands the job to a job server, as Prism, Flink and Spark do."""
    return hasattr(engine, "create_job_service_handle")


def _check_flags_with_server(engine: PipelineRunner, beam_args: list[str]) -> None:
    """Makes the engine check the flags as it connects. Only the server knows its own, such as Flink's for retries."""
    connect = engine.create_job_service_handle

    def checking(service: Any, options: PipelineOptions) -> Any:
        described = service.DescribePipelineOptions(
            beam_job_api_pb2.DescribePipelineOptionsRequest(), timeout=60
        ).options
        # A server that is submitted as one jar describes none, and Beam then passes on whatever it is given.
        is_one_jar = any("_submit_uber_jar" in word for word in beam_args)
        check_flags(beam_args, [option.name for option in described], allows_server_flags=is_one_jar)
        return connect(service, options)

    engine.create_job_service_handle = checking


def check_flags(beam_args: list[str], of_server: Sequence[str] = (), allows_server_flags: bool = False) -> None:
    """Refuses a flag that Beam does not know. Beam would ignore it, which hides a typing mistake."""
    if not beam_args:
        return
    parsers: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)  # Hands over a parser of all Beam's flags.
    (parser,) = parsers
    parser.allow_abbrev = parser.exit_on_error = False
    for name in of_server:
        with contextlib.suppress(argparse.ArgumentError):  # Python knows it too.
            parser.add_argument(f"--{name}", nargs="?")
    try:
        known, unknown = parser.parse_known_args(beam_args)
    except argparse.ArgumentError as error:
        raise UsageError(f"Beam refused {error}.") from None
    refuse_unknown(
        [] if allows_server_flags else unknown,
        [
            "input",
            "output",
            "json",
            "verbose",
            "preview",
            "model",
            *BuildOptions.names(),
            *PredictOptions.names(),
            *vars(known),
        ],
    )
