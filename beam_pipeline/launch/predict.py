"""Runs one `predict` from start to end, on this machine or on another runner."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from beam_pipeline.engine.pool import Pool
from beam_pipeline.launch import runners
from beam_pipeline.options import PredictOptions
from beam_pipeline.prediction import publishing
from beam_pipeline.prediction.job import LOCK, PredictJob
from beam_pipeline.prediction.pipeline import predict_pipeline
from beam_pipeline.up_to_date import as_inputs
from shardmill import storage
from shardmill.options import as_list
from shardmill.prediction import runtimes
from shardmill.storage.local import locked

Path = str | os.PathLike[str]


def predict(
    model: Path, input: Any, output: Path, *, beam_args: Sequence[str] = (), **options: Any
) -> dict[str, Any] | None:
    """Runs an .onnx or .tflite file that `export` wrote over an input, and returns what `summary.json` holds.

    `input` is anything that `build` takes, and `options` are the flags of the `predict` command. Returns None if the
    job was only checked or only handed over. Raises ShardmillError.
    """
    checked, transform = PredictOptions.and_transform(options)
    return run(model, input, output, checked, list(beam_args), show_progress=False, transform=transform)


def run(
    model: Path,
    data: Any,
    output: Path,
    options: PredictOptions,
    beam_args: list[str],
    show_progress: bool,
    transform: Any = None,
) -> dict[str, Any] | None:
    """Does the work of `predict`. A local run has threads and no processes, since the runtimes release the GIL."""
    paths = [
        ("model", model),
        *(("input", one) for one in as_inputs(data)),
        ("output", output),
        ("image_root", options.image_root),
        *(("labelled", one) for one in as_list(options.labelled)),
    ]
    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(runners.chosen(beam_args, paths, [runtimes.runtime_for(os.fspath(model)).package]))
        job = PredictJob.from_inputs(model, data, output, options, transform).with_new_id()
        if not storage.is_remote(job.output):
            stack.enter_context(
                locked(job.path(LOCK), if_held=f"Another job is writing to {job.output}. Wait for it to end.")
            )
        pool = Pool(show_progress=show_progress)
        try:
            runner.run(predict_pipeline, job.staged(), pool)
        finally:
            pool.stop()
            if not runner.may_be_running:
                with contextlib.suppress(OSError):  # The next job clears whatever stays.
                    job.clear()
        return None if runner.may_be_running else publishing.read_summary(job)
