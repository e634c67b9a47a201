"""`train`: starts or resumes a run, and takes it to a saved model."""

import dataclasses
import sys
import tempfile
import time
from collections.abc import Iterator

import keras
import tensorflow as tf

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format.manifest import Dataset
from shardmill.images.options import ImageOptions
from trainer import models
from trainer.devices import Devices
from trainer.input import batching
from trainer.input.shards import Records
from trainer.models.recipe import Recipe, Task
from trainer.options import TrainOptions
from trainer.run import overlap, runs, saving
from trainer.run.history import Report
from trainer.training import loop

_SAMPLE_VALUES = 4_000_000  # Of the images from which a model may take its first weights.
_CHECKPOINT_SHARE = 0.05  # Checkpoints are skipped while they would take more than this share of the time.
_INPUT_BOUND_SHARE = 0.7


def train(folder: str, run: runs.Run, options: TrainOptions, devices: Devices) -> Dataset:
    """Returns the version that the run is trained on."""
    run.check_is_ours()
    dataset = _dataset_for(run, Dataset.open(folder), storage.normalise(folder), options)
    if run.has(runs.MODEL):
        _say(f"{run.folder} has already finished training.")
        return dataset
    manifest = dataset.manifest
    if not manifest.has_images:
        raise ShardmillError(
            f"train needs images, and {dataset.folder} is a plain table. Read it with trainer.load, or build it "
            "again with --path_column if a column holds image paths."
        )
    if not manifest.has_labels:
        raise ShardmillError(
            f"train needs labels, and {dataset.folder} was built without any. Read its images with trainer.load, or "
            "build it again with --labels=auto."
        )
    design = models.named(options.model)
    records = Records(dataset, "all" if "all" in manifest.splits else "train")
    absent = tuple(number for number, label in enumerate(manifest.labels) if not records.split.classes[label])
    task = Task(batching.input_shape(manifest, options.image_size), len(manifest.labels), records.split.records, absent)
    if task.classes < 2:
        raise ShardmillError(
            f"{dataset.folder} has only the label {manifest.labels[0]!r}. A classifier needs two or more."
        )
    recipe = design.recipe(task, options)
    if run.has(runs.RECORD):  # The release that began it may have had other defaults.
        recipe = dataclasses.replace(recipe, **run.record.recipe)
    _say(
        f"Training on {devices.description}: {task.records:,} images of {'x'.join(map(str, task.shape))} from "
        f"{dataset.folder}, {recipe.steps:,} steps of {recipe.batch_size}."
    )
    keras.utils.set_random_seed(options.seed + 1)  # With 0, tf.data cannot take a seed that is a tensor.
    keras.mixed_precision.set_global_policy(devices.precision)
    with records.naming_damage():
        sample_size = max(1, _SAMPLE_VALUES // (task.shape.height * task.shape.width * task.shape.channels))
        sample = batching.first_images(records, task.shape, sample_size)
        with devices.strategy.scope():
            model = design.network(recipe, sample)
            design.compile(model, recipe, devices.jit)
        with run.exclusively():
            if not run.has(runs.RECORD):
                run.write_json(runs.RECORD, dataclasses.asdict(_record(dataset, recipe)))
            if not run.has(runs.PICTURES):
                overlap.remember(run, dataset, records.name)
            with devices.strategy.scope():
                history = saving.resume(run, model)
            history = _fit(run, model, recipe, records, history)
            run.write_json(
                runs.HISTORY,
                {"device": devices.description, **_speed(history), "reports": [report._asdict() for report in history]},
            )
            saving.write_model(run, model, recipe)
            storage.at(run.folder).delete(run.path(runs.CHECKPOINT))
    return dataset


def _dataset_for(run: runs.Run, named: Dataset, folder: str, options: TrainOptions) -> Dataset:
    """An unfinished run goes on with the version that it began on, whatever has been built since."""
    if not run.has(runs.RECORD):
        return named
    record = run.record
    for name, value in dataclasses.asdict(options).items():
        if record.options.get(name) != value:
            raise run.refusal(f"was started with {_flag(name, record.options.get(name))}, not {_flag(name, value)}")
    if record.is_of(named.manifest):
        return named
    if run.has(runs.MODEL) or folder != record.data:
        raise run.refusal(f"was trained on {record.data}/v{record.version}, and {named.folder} holds other data")
    return record.dataset()


def _flag(name: str, value: object) -> str:
    return f"no --{name}" if value is None else f"--{name}={value}"


def _record(dataset: Dataset, recipe: Recipe) -> runs.Record:
    manifest = dataset.manifest
    return runs.Record(
        data=dataset.root,
        version=manifest.version,
        fingerprint=manifest.fingerprint,
        labels=manifest.labels,
        image_options={name: manifest.options[name] for name in ImageOptions.names()},
        input_shape=list(recipe.task.shape),
        options=dataclasses.asdict(recipe.options),
        recipe={name: getattr(recipe, name) for name in ("steps", "batch_size", "learning_rate", "augment")},
    )


def _fit(run: runs.Run, model: keras.Model, recipe: Recipe, records: Records, history: list[Report]) -> list[Report]:
    step = history[-1].step if history else 0
    if step:
        _say(f"Resuming from step {step:,}.")
    next_checkpoint = 0.0
    batches = batching.for_training(records, recipe, step)
    for report in _logged(run, loop.train(model, recipe, batches, step, batching.as_keras_input)):
        history = [*history, report]
        if (began := time.monotonic()) >= next_checkpoint:
            saving.write_checkpoint(run, model, history)
            next_checkpoint = began + (time.monotonic() - began) / _CHECKPOINT_SHARE
        seconds = sum(past.seconds for past in history)
        figures = f"loss {report.loss:.4f}  accuracy {report.accuracy:.4f}  {seconds:.1f} s"
        _say(f"step {report.step:>6,} of {recipe.steps:,}  {figures}")
    return history


def _logged(run: runs.Run, reports: Iterator[Report]) -> Iterator[Report]:
    """Writes TensorBoard's events. The raw ops need no TensorBoard package, as `tf.summary.scalar` does."""
    with tempfile.TemporaryDirectory() as folder:
        writer = tf.summary.create_file_writer(folder)
        for report in reports:
            values = {
                "loss": report.loss,
                "accuracy": report.accuracy,
                "images_per_second": report.images / report.seconds,
            }
            summary = tf.compat.v1.Summary(value=[{"tag": tag, "simple_value": value} for tag, value in values.items()])
            with writer.as_default():
                tf.summary.experimental.write_raw_pb(summary.SerializeToString(), report.step)
            writer.flush()
            runs.copy_files(folder, run.path("tensorboard"))
            yield report
        writer.close()


def _speed(history: list[Report]) -> dict[str, object]:
    steady = history[1:] or history  # The first report includes tracing and filling the shuffle buffer.
    seconds = sum(report.seconds for report in steady)
    input_bound = sum(report.input_seconds for report in steady) / seconds > _INPUT_BOUND_SHARE
    return {
        "seconds": sum(report.seconds for report in history),
        "images_per_second": sum(report.images for report in steady) / seconds,
        "limit": "input" if input_bound else "model",
    }


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
