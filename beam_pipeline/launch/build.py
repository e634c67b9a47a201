"""Runs one build from start to end, on this machine or on another runner."""

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import loky

from beam_pipeline.dataset import versions
from beam_pipeline.engine import fast_start
from beam_pipeline.engine.pool import Pool, explaining_death
from beam_pipeline.launch.runner_kinds import RunnerKind, runner_kind
from beam_pipeline.options import BuildOptions, Flags
from shardmill import storage
from shardmill.format.manifest import Dataset, Manifest

_WORKERS_PRELOAD = "beam_pipeline.steps.write.shards"  # It imports nearly all that a worker needs.


class Outcome(NamedTuple):
    """The current version after a build, and whether that build made it."""

    dataset: Dataset
    is_new: bool
    opening: list[str]  # How the input was read, and each edit to the recipe.


def build(
    input: Any = None, output: str | os.PathLike[str] | None = None, *, beam_args: Sequence[str] = (), **options: Any
) -> Manifest | None:
    """Builds the next version of the dataset in `output`, and returns the current version's manifest.

    `input` is a path, a list of paths or a pandas DataFrame, and by default that of the recipe. `options` are the flags
    of the `build` command, such as `size=224` or `recipe="scans.yaml"`, and `beam_args` are Beam's, such as
    `["--runner=DataflowRunner"]`. Returns None if the job was only checked or only handed over, as in a dry run or a
    template launch. Raises ShardmillError.
    """
    outcome = run(input, output, BuildOptions.given(options), list(beam_args), owns_process=False)
    return outcome.dataset.manifest if outcome else None


def run(
    data: Any, output: str | os.PathLike[str] | None, flags: Flags, beam_args: list[str], owns_process: bool
) -> Outcome | None:
    """Does the work of `build`. Only a command that owns its process shows progress and loads a slimmer Beam."""
    kind = runner_kind(beam_args)
    processes = (flags.get("workers") or loky.cpu_count()) if kind is RunnerKind.LOCAL else 1
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(Pool(processes, show_progress=owns_process).running(_WORKERS_PRELOAD))
        stack.enter_context(explaining_death())
        # Any Beam option may need the whole of Beam.
        if is_slim := owns_process and not beam_args:
            fast_start.never_load_pandas()
        # The input is looked at while the pool starts.
        from beam_pipeline.job import opening_line
        from beam_pipeline.steps.publish import unused_files
        from beam_pipeline.up_to_date import UpToDate, as_inputs, begin_listing, make_request, paths_in_the_recipe

        inputs = as_inputs(data)
        paths = [*(("input", one) for one in inputs), ("output", output), ("image_root", flags.get("image_root"))]
        if kind is RunnerKind.DATAFLOW and not any(word.startswith("--dry_run") for word in beam_args):
            paths += paths_in_the_recipe(inputs, output, flags)
        # Beam's flags are checked first. Without any, a build that has nothing to do need not load Beam.
        begun = {} if beam_args else begin_listing(pool.executor, inputs, output)
        request = None if beam_args or begun else make_request(data, output, flags)
        if isinstance(request, UpToDate):
            return _confirmed(request, holds_lock=True)
        with fast_start.without_beam_extras() if is_slim else contextlib.nullcontext():
            from beam_pipeline.launch import runners
            from beam_pipeline.pipeline import build_pipeline
        if is_slim:
            fast_start.end_stages_promptly()

        runner = stack.enter_context(runners.chosen(beam_args, paths))
        if runner.is_dry_run:
            runner.run(build_pipeline, runners.dry_run_request(inputs, output or "", flags), pool)
            return None

        request = request or make_request(data, output, flags, begun)
        if isinstance(request, UpToDate):
            if runner.is_detached:  # A template launch must give a job.
                runner.run(build_pipeline, request, pool)
                return None
            return _confirmed(request, runner.ends_with_launcher)
        if kind is not RunnerKind.DATAFLOW and not storage.is_remote(request.output):
            stack.enter_context(versions.one_build_at_a_time(request.output))
            # A remote job can outlive this process and its lock. The next build must not take it for abandoned.
            request = dataclasses.replace(request, holds_lock=runner.ends_with_launcher)
        # Started here rather than by the pipeline, so that a DataFrame goes to staging and not into the graph.
        job = request.start()
        try:
            runner.run(build_pipeline, job, pool)
        finally:
            pool.stop()
            if not runner.may_be_running:
                with contextlib.suppress(OSError):  # The next build clears whatever stays.
                    versions.release(job.claim)
        if runner.may_be_running:
            return None
        dataset = Dataset.open(job.output)
        is_new = dataset.manifest.build_id == job.build_id
        repeated = (
            [] if is_new else [f"Warning: {text}" for text in job.warnings + unused_files.collect_new_warnings(job)]
        )
        # The launcher has seen only the start of a large table.
        info = dataset.manifest.source_info
        opening = job.opening_line if job.source.is_surveyed else opening_line(info.path, info.description)
        return Outcome(dataset, is_new, [opening, *(dataset.manifest.notes if is_new else job.notes), *repeated])


def _confirmed(request: Any, holds_lock: bool) -> Outcome:
    """Ends a build that is UpToDate. A bucket has no lock."""
    is_local = not storage.is_remote(request.output)
    with versions.one_build_at_a_time(request.output) if is_local else contextlib.nullcontext():
        folder = dataclasses.replace(request, holds_lock=holds_lock and is_local).confirm()
    return Outcome(Dataset.open(folder), False, request.opening)
