"""`train`: starts or resumes a run, and takes it to a saved model."""

import contextlib
import dataclasses
import random
import time
from collections.abc import Iterator

import keras
import msgspec
import numpy as np
import tensorflow as tf

from shardmill import storage
from shardmill.errors import ShardmillError
from shardmill.format import index
from shardmill.format.manifest import Dataset
from shardmill.images.shapes import Shape
from shardmill.targets import TARGETS
from trainer import models
from trainer.devices import Devices
from trainer.input import features
from trainer.input.shards import SplitReader
from trainer.models import inference, own
from trainer.models.recipe import Recipe
from trainer.objectives import OBJECTIVES
from trainer.objectives.head import Array, Calibration
from trainer.options import TrainOptions
from trainer.progress import Progress, say
from trainer.run import overlap, runs, saving, upgrade
from trainer.run.history import LogEntry, Training
from trainer.statistics import familiarity
from trainer.training import loop, memory, reporting, starting, warm_start
from trainer.training.feeding import LabelledArrays
from trainer.training.inputs import Features, Pixels
from trainer.training.tf_steps import TfSteps, predictor

SAMPLE_BYTES = 4_000_000  # Of the inputs from which a model may take its first weights.


def train(folder: str, run: runs.Run, options: TrainOptions, devices: Devices) -> tuple[Dataset, keras.Model | None]:
    """Returns the version that the run is trained on, and the saved model if it was trained just now."""
    options = warm_start.resolved_options(options, run, OBJECTIVES[Dataset.open(folder).manifest.target].is_dense)
    dataset = starting.dataset_for(run, folder, options)
    if run.has(runs.MODEL):
        say(f"{run.folder} has already finished training.")
        return dataset, None
    starting.check_is_labelled(dataset, "train", options.balance)
    devices = suited(devices, options)
    if options.is_frozen and options.augment not in (None, "none"):
        say("Warning: --augment has no effect, since a frozen backbone sees each image once.")
    with keras_settings(options.seed, devices.precision), _explaining_full_memory():
        return dataset, _Training(dataset, run, options, devices).finish()


def suited(devices: Devices, options: TrainOptions) -> Devices:
    """Returns the devices, with the precision and the replicas that this kind of model can use."""
    if options.is_frozen:  # Cached features are shared between runs, and a head is too small to gain by anything.
        return Devices(devices.name, tf.distribute.get_strategy())
    if options.init or own.is_named(options.model):  # Saved layers stay float32, and not every layer can be mixed.
        return dataclasses.replace(devices, precision="float32")
    return devices


class _Training:
    """Making one loads and checks the model. Nothing is written to the run until that has worked."""

    def __init__(self, dataset: Dataset, run: runs.Run, options: TrainOptions, devices: Devices) -> None:
        self._began, self._run, self._devices = time.monotonic(), run, devices
        splits, architecture = (
            dataset.manifest.splits,
            models.chosen(options, OBJECTIVES[dataset.manifest.target].is_dense),
        )
        if run.has(runs.RECORD):
            architecture = upgrade.architecture(run.record, architecture)
        self._records = SplitReader(dataset, "all" if "all" in splits else "train")
        self._held_out = SplitReader(dataset, "eval") if "eval" in splits and splits["eval"].records else None
        with Progress("Loading the model"):
            with devices.strategy.scope():
                self._earlier = warm_start.InitRun(options.init, dataset.manifest.target) if options.init else None
            self._recipe = recipe = self._settled(
                architecture.recipe(starting.task_of(self._records, options), options)
            )
            say(
                f"Training on {devices.description}: {recipe.task.records:,} images of "
                f"{'x'.join(map(str, recipe.task.shape))} from {dataset.folder}, "
                f"{recipe.steps:,} steps of {recipe.batch_size}."
            )
            self._inputs: Pixels | Features = Pixels(recipe)
            if options.is_frozen:
                backbone = self._earlier.backbone() if self._earlier else models.frozen_backbone(recipe)
                precision = features.precision_for(options, dataset, devices.is_gpu)
                self._inputs = Features(
                    recipe, backbone, run.record.feature_precision if run.has(runs.RECORD) else precision
                )
        sample = self._inputs.first(self._records, max(1, SAMPLE_BYTES // self._inputs.input_bytes)).inputs
        with Progress("Building the model"):
            with devices.strategy.scope():
                labels = dataset.manifest.labels
                self._model = (
                    self._earlier.network(labels, options.is_frozen)
                    if self._earlier
                    else architecture.network(recipe, sample)
                )
                architecture.compile(self._model, recipe, devices.jit)
            if not (devices.is_gpu or options.is_frozen):
                memory.check(self._model, recipe)

    def _settled(self, recipe: Recipe) -> Recipe:
        if self._earlier:
            recipe = dataclasses.replace(recipe, task=recipe.task._replace(shape=self._earlier.shape))
        if self._run.has(runs.RECORD):  # The release that began it may have had other defaults.
            task = recipe.task._replace(shape=Shape(*self._run.record.input_shape))
            recipe = dataclasses.replace(recipe, task=task, **self._run.record.recipe)
        return recipe

    def finish(self) -> keras.Model:
        """Trains to the last step, and saves and returns the model."""
        run, dataset = self._run, self._records.dataset
        with run.exclusively():
            if not run.has(runs.RECORD):
                record = starting.record_of(dataset, self._recipe, self._inputs.precision)
                run.write_json(runs.RECORD, dataclasses.asdict(record))
            if not run.has(runs.PICTURES):
                overlap.remember(run, dataset, self._records.name, self._earlier.run if self._earlier else None)
            sample = (
                self._inputs.first(self._held_out, self._recipe.task.objective.sample_size) if self._held_out else None
            )
            preparing = time.monotonic() - self._began
            history = self._fit(sample)
            keras.mixed_precision.set_global_policy("float32")
            with Progress("Saving the model"):
                network = inference.in_float32(self._model)
                fitted = self._calibrate(network) if upgrade.is_calibrated(run.record) else Calibration()
                training = Training(
                    **msgspec.structs.asdict(fitted),
                    **reporting.speed(history),
                    device=self._devices.description,
                    preparing_seconds=preparing,
                )
                reports = [report.as_json(self._recipe.task.objective.training_metric) for report in history]
                run.write_json(runs.HISTORY, msgspec.to_builtins(training) | {"reports": reports})
                model = inference.for_prediction(network, self._recipe, fitted.temperature or 1)
                if isinstance(self._inputs, Features):
                    model = inference.whole(self._inputs.backbone, model)
                # Only these features are known to tell an unfamiliar picture.
                if sample and self._recipe.options.model == "photo" and not run.record.is_dense:
                    self._fit_familiarity(sample.inputs)
                saving.write_model(run, model)
            storage.at(run.folder).delete(run.path(runs.CHECKPOINT))
        return model

    def _fit(self, sample: LabelledArrays | None) -> list[LogEntry]:
        model, recipe, strategy = self._model, self._recipe, self._devices.strategy
        with strategy.scope():
            history = saving.resume(self._run, model)
        step = history[-1].step if history else 0
        if step:
            say(f"Resuming from step {step:,}.")
        for_curve = LabelledArrays(*(array[: loop.curve_sample_size(recipe)] for array in sample)) if sample else None
        feed = self._inputs.feed(self._records, step)
        with self._records.naming_damage(), Progress("Training", recipe.steps, step, "steps") as progress:
            reports = loop.train(
                model, recipe, TfSteps(model, recipe, strategy), feed, step, for_curve, progress.advance
            )
            return reporting.run_loop(self._run, model, history, reports, recipe, progress)

    def _calibrate(self, network: keras.Model) -> Calibration:
        predict = predictor(inference.for_prediction(network, self._recipe))

        def sample(split: str) -> tuple[Array, Array] | None:
            records = self._records if split == "train" else self._held_out
            found = self._inputs.first(records, self._recipe.task.objective.sample_size) if records else None
            return (loop.predicted(predict, found.inputs, self._recipe.batch_size), found.labels) if found else None

        return self._recipe.task.objective.calibrate(sample)

    def _fit_familiarity(self, held_out: Array) -> None:
        dataset, name = self._records.dataset, self._records.name
        strata = TARGETS[dataset.manifest.target].strata(
            index.split_rows(dataset, name, ["label"])["label"].to_pylist()
        )
        if fitted := familiarity.fit(self._inputs.first(self._records, len(strata)).inputs, strata, held_out):
            saving.write_familiarity(self._run, fitted)


@contextlib.contextmanager
def keras_settings(seed: int, precision: str) -> Iterator[None]:
    """Seeds everything and sets the precision. A program that calls us gets its own settings back."""
    states, policy = (random.getstate(), np.random.get_state()), keras.mixed_precision.global_policy()
    keras.utils.set_random_seed(seed + 1)  # With 0, tf.data cannot take a seed that is a tensor.
    keras.mixed_precision.set_global_policy(precision)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        keras.mixed_precision.set_global_policy(policy)


@contextlib.contextmanager
def _explaining_full_memory() -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise ShardmillError(
            "The device ran out of memory. In a new --run, give a smaller --batch_size or --image_size, or --freeze."
        ) from None
