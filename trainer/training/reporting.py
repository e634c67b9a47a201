"""What is done with each of the loop's reports: a line, TensorBoard's events, and now and then a checkpoint."""

import contextlib
import tempfile
import time
from collections.abc import Generator, Iterator
from typing import Any

import keras
import tensorflow as tf

from shardmill import storage
from trainer.models.recipe import Recipe
from trainer.progress import Progress
from trainer.run import runs, saving
from trainer.run.history import LogEntry

_SAVING_SHARE = 0.05  # Saving is skipped while it would take more than this share of the time.
_INPUT_BOUND_SHARE = 0.2
_UPLOAD_SECONDS = 60  # Cloud Storage allows an object to be replaced only once a second, and bills each time.


def run_loop(
    run: runs.Run,
    model: keras.Model,
    history: list[LogEntry],
    reports: Iterator[LogEntry],
    recipe: Recipe,
    progress: Progress,
) -> list[LogEntry]:
    """Takes the loop to its end, and returns the whole history."""
    next_checkpoint, metric = 0.0, recipe.task.objective.training_metric
    with contextlib.closing(_logged(run, reports, metric)) as logged:
        for report in logged:
            history = [*history, report]
            if (began := time.monotonic()) >= next_checkpoint:
                saving.write_checkpoint(run, model, history)
                next_checkpoint = began + (time.monotonic() - began) / _SAVING_SHARE
            figures = f"loss {report.loss:.4f}  {metric.replace('_', ' ')} {report.metric:.4f}"
            on_eval = "" if report.eval_metric is None else f"  eval sample {report.eval_metric:.4f}"
            seconds = sum(past.seconds for past in history)
            progress.say(f"step {report.step:>6,} of {recipe.steps:,}  {figures}  {seconds:.1f} s{on_eval}")
    return history


def _logged(run: runs.Run, reports: Iterator[LogEntry], metric: str) -> Generator[LogEntry, None, None]:
    """Writes TensorBoard's events. The raw ops need no TensorBoard package, as `tf.summary.scalar` does."""
    pause, next_copy = _UPLOAD_SECONDS * storage.is_remote(run.folder), 0.0
    with tempfile.TemporaryDirectory() as folder:
        writer = tf.summary.create_file_writer(folder)
        try:
            for report in reports:
                values = {tag: value for tag, value in report.as_json(metric).items() if tag.endswith(("loss", metric))}
                values["images_per_second"] = report.images / report.seconds
                scalars = [{"tag": tag, "simple_value": value} for tag, value in values.items() if value is not None]
                with writer.as_default():
                    tf.summary.experimental.write_raw_pb(
                        tf.compat.v1.Summary(value=scalars).SerializeToString(), report.step
                    )
                if time.monotonic() >= next_copy:
                    writer.flush()
                    runs.copy_files(folder, run.path("tensorboard"))
                    next_copy = time.monotonic() + pause
                yield report
        finally:
            writer.close()
        runs.copy_files(folder, run.path("tensorboard"))


def speed(history: list[LogEntry]) -> dict[str, Any]:
    """Returns how fast training went, and what held it back."""
    steady = history[1:] or history  # The first report includes tracing and filling the shuffle buffer.
    seconds = sum(report.seconds for report in steady)
    input_bound = sum(report.input_seconds for report in steady) / seconds > _INPUT_BOUND_SHARE
    return {
        "seconds": sum(report.seconds for report in history),
        "images_per_second": sum(report.images for report in steady) / seconds,
        "limit": "input" if input_bound else "model",
    }
