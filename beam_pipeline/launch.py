"""Runs one build from start to end, on this machine or on another runner."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import loky

from beam_pipeline import imports, local
from beam_pipeline.options import BuildOptions
from shardmill import storage
from shardmill.manifest import Dataset, Manifest


def build(
    input: Any, output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **options: Any
) -> Manifest | None:
    """Builds the next version of the dataset in `output`, and returns the current version's manifest.

    `input` is a path or a pandas DataFrame. `options` are the flags of the `build` command, such as
    `size=224`, and `beam_args` are Beam's, such as `["--runner=DataflowRunner"]`. Returns None if the job
    was only checked or only handed over, as in a dry run or a template launch. Raises ShardmillError.
    """
    outcome = run(input, output, BuildOptions.from_keywords(options), list(beam_args), is_command=False)
    return outcome[0].manifest if outcome else None


def run(
    data: Any, output: str | os.PathLike[str], options: BuildOptions, beam_args: list[str], is_command: bool
) -> tuple[Dataset, bool] | None:
    """Gives the current version, and whether this build made it."""
    is_local = _is_local(beam_args)
    processes = (options.workers or loky.cpu_count()) if is_local else 1
    with contextlib.ExitStack() as stack:
        workers = stack.enter_context(contextlib.closing(local.Workers(processes, progress=is_command)))
        # The pool loads its own modules meanwhile. A Beam option, or a calling program, may need the whole of Beam.
        with imports.hiding(imports.BEAM_EXTRAS if is_command and not beam_args else ()):
            from beam_pipeline import job, runners, versions

        paths = {"input": data, "output": output, "image_root": options.image_root}
        runner = stack.enter_context(runners.chosen(beam_args, is_local, paths))
        if runner.is_dry_run:
            runner.run(job.placeholder(storage.normalise(data), storage.normalise(output), options))
            return None
        source, output = job.find_source(data, output, options)
        holds_lock = runner.ends_with_us and not storage.is_remote(output)
        if holds_lock:
            stack.enter_context(versions.one_build_at_a_time(output))
        started = job.begin(source, output, options, holds_lock)
        try:
            with workers.serving(started.claim.build_id):
                runner.run(started)
        finally:
            if not runner.may_be_running:
                with contextlib.suppress(OSError):  # The next build clears whatever stays.
                    versions.release(started.claim)
        if runner.may_be_running:
            return None
        dataset = Dataset.open(output)
        return dataset, dataset.manifest.build_id == started.claim.build_id


def _is_local(beam_args: list[str]) -> bool:
    """Read without Beam, which is not loaded yet."""
    words = [piece for word in beam_args for piece in word.split("=", 1)]
    named = [value for flag, value in zip(words, words[1:], strict=False) if flag == "--runner"]
    return not named or named[-1].lower().removesuffix("runner") in ("direct", "fnapi", "switchingdirect")
