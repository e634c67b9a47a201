"""What is done with each of the loop's reports: a line, TensorBoard's events, and now and then a checkpoint."""

import contextlib
import math
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill import storage
from shardmill.images import pictures
from trainer.models.recipe import Images, Recipe
from trainer.progress import Progress
from trainer.run import runs
from trainer.run.history import LogEntry

_SAVING_SHARE = 0.05  # Saving is skipped while it would take more than this share of the time.
_INPUT_BOUND_SHARE = 0.2
_UPLOAD_SECONDS = 60  # Cloud Storage allows an object to be replaced only once a second, and bills each time.


def opening_line(recipe: Recipe, data: str, device: str, validation_records: int) -> str:
    """Returns the line that starts a run."""
    shape = "x".join(map(str, recipe.task.shape))
    if not recipe.steps:
        return f"Taking in {recipe.options.model} as it is, for images of {shape} from {data}."
    return (
        f"Training on {device}: {recipe.task.records:,} images of {shape} from {data}, "
        f"{recipe.steps:,} steps of {recipe.batch_size}."
        + (f" Another {validation_records:,} serve for validation." if validation_records else "")
        + (" The model keeps the loss and the optimizer that it was compiled with." if recipe.keeps_loss else "")
    )


def run_loop(
    history: list[LogEntry],
    reports: Generator[LogEntry, None, None],
    recipe: Recipe,
    progress: Progress,
    write_checkpoint: Callable[[list[LogEntry]], None],
) -> list[LogEntry]:
    """Takes the loop to its end, and returns the whole history."""
    next_checkpoint, metric = 0.0, recipe.task.objective.training_metric
    with contextlib.closing(reports):
        for report in reports:
            history = [*history, report]
            if (began := time.monotonic()) >= next_checkpoint:
                write_checkpoint(history)
                next_checkpoint = began + (time.monotonic() - began) / _SAVING_SHARE
            figures = f"loss {report.loss:.4f}  {metric.replace('_', ' ')} {report.metric:.4f}"
            on_eval = "" if report.eval_metric is None else f"  eval sample {report.eval_metric:.4f}"
            on_eval += "" if report.validation_loss is None else f"  validation loss {report.validation_loss:.4f}"
            seconds = sum(past.seconds for past in history)
            progress.say(f"step {report.step:>6,} of {recipe.steps:,}  {figures}  {seconds:.1f} s{on_eval}")
    return history


def logged(
    run: runs.Run, reports: Iterator[LogEntry], metric: str, preview: Images | None
) -> Generator[LogEntry, None, None]:
    """Writes TensorBoard's events. The raw ops need no TensorBoard package, as `tf.summary.scalar` does."""
    pause, next_copy = _UPLOAD_SECONDS * storage.is_remote(run.folder), 0.0
    with tempfile.TemporaryDirectory() as folder:
        writer = tf.summary.create_file_writer(folder)

        def write(values: list[dict[str, Any]], step: int) -> None:
            with writer.as_default():
                tf.summary.experimental.write_raw_pb(tf.compat.v1.Summary(value=values).SerializeToString(), step)

        try:
            if preview is not None:
                write([{"tag": "augmented_pictures", "image": _grid(preview)}], 0)
            for report in reports:
                figures = report.as_json(metric) | {"images_per_second": report.images / report.seconds}
                tags = (tag for tag in figures if tag.endswith(("loss", metric, "learning_rate", "images_per_second")))
                write(
                    [{"tag": tag, "simple_value": figures[tag]} for tag in tags if figures[tag] is not None],
                    report.step,
                )
                if time.monotonic() >= next_copy:
                    writer.flush()
                    runs.copy_files(folder, run.path("tensorboard"))
                    next_copy = time.monotonic() + pause
                yield report
        finally:
            writer.close()
        runs.copy_files(folder, run.path("tensorboard"))


def _grid(images: Images) -> dict[str, Any]:
    """Returns the images side by side as one, in TensorBoard's form."""
    across = math.ceil(math.sqrt(len(images)))
    filled = np.pad(images, [(0, -len(images) % across), (1, 1), (1, 1), (0, 0)])
    grid = np.vstack([np.hstack(row) for row in filled.reshape(-1, across, *filled.shape[1:])])
    sides = dict(zip(("height", "width", "colorspace"), grid.shape, strict=True))
    return sides | {"encoded_image_string": pictures.encode(grid, "png")}


def speed(history: list[LogEntry]) -> dict[str, Any]:
    """Returns how fast training went, and what held it back."""
    if not history:
        return {"seconds": 0, "images_per_second": 0, "limit": "model"}
    steady = history[1:] or history  # The first report includes tracing and filling the shuffle buffer.
    seconds = sum(report.seconds for report in steady)
    input_bound = sum(report.input_seconds for report in steady) / seconds > _INPUT_BOUND_SHARE
    return {
        "seconds": sum(report.seconds for report in history),
        "images_per_second": sum(report.images for report in steady) / seconds,
        "limit": "input" if input_bound else "model",
    }
