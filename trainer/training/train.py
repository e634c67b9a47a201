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
from shardmill.targets import TARGETS
from trainer import models
from trainer.devices import Devices
from trainer.input.shards import SplitReader
from trainer.models import inference, photo, saved
from trainer.models.recipe import Recipe
from trainer.objectives.head import Array, Calibration
from trainer.options import TrainOptions
from trainer.progress import Progress, say
from trainer.run import overlap, runs, saving, splits, upgrade
from trainer.run.history import LogEntry, Training
from trainer.statistics import familiarity
from trainer.training import inputs, loop, reporting, starting, stopping, warm_start
from trainer.training.feeding import LabelledArrays
from trainer.training.tf_steps import TfSteps, predictor


def train(folder: str, run: runs.Run, options: TrainOptions, devices: Devices) -> tuple[Dataset, saved.EndToEnd | None]:
    """Returns the version that the run is trained on, and the saved model if it was trained just now."""
    options = warm_start.resolved_options(options, run, models.FAMILIES[Dataset.open(folder).manifest.target])
    dataset = starting.dataset_for(run, folder, options)
    if run.has(runs.MODEL):
        say(f"{run.folder} has already finished training.")
        return dataset, None
    starting.check_is_labelled(dataset, "train", options.balance)
    devices = inputs.kind_for(options).suited(devices, options)
    with keras_settings(options.seed, devices.precision), _explaining_full_memory():
        return dataset, _Training(dataset, run, options, devices).finish()


class _Training:
    """Making one loads and checks the model. Nothing is written to the run until that has worked."""

    def __init__(self, dataset: Dataset, run: runs.Run, options: TrainOptions, devices: Devices) -> None:
        self._began, self._run, self._devices, manifest = time.monotonic(), run, devices, dataset.manifest
        self._architecture = architecture = models.FAMILIES[manifest.target].architecture(options)
        if run.has(runs.RECORD):
            architecture = upgrade.architecture(run.record, architecture)
        split = splits.for_training(manifest)
        self._held_out = SplitReader(dataset, "eval") if splits.has_records(manifest, "eval") else None
        with Progress("Loading the model"):
            with devices.strategy.scope():
                self._earlier = earlier = warm_start.InitRun(options.init, manifest.target) if options.init else None
            aside = starting.validation_slice(dataset, split, options, run, earlier.run if earlier else None)
            self._records = SplitReader(dataset, split, aside.left_out if aside else None)
            self._recipe = recipe = self._settled(
                architecture.recipe(starting.task_of(self._records, options), options)
            )
            self._validation_records = int(aside.chosen.sum()) if aside else 0
            say(reporting.opening_line(recipe, dataset.folder, devices.description, self._validation_records))
            self._inputs = inputs.kind_for(options).of(recipe, dataset, devices, earlier)
            if run.has(runs.RECORD):
                self._inputs.precision = run.record.feature_precision
        self._sample = self._inputs.first(self._records, self._inputs.sample_size)
        self._validation = None
        if aside:
            rows = index.split_rows(dataset, split, inputs.COLUMNS).filter(aside.chosen)
            self._validation = LabelledArrays(*(array[:] for array in self._inputs.at(dataset, rows)))
        with Progress("Building the model"), devices.strategy.scope():
            self._model = (
                self._inputs.network_from(earlier, manifest.labels)
                if earlier
                else architecture.network(recipe, self._sample.inputs)
            )
            if recipe.steps:
                architecture.compile(self._model, recipe, devices.jit)
        if recipe.steps:
            self._inputs.check_memory(self._model, devices)
        self._form = models.FAMILIES[manifest.target].saved_as(options, recipe.augment)

    def _settled(self, recipe: Recipe) -> Recipe:
        if self._earlier:
            recipe = self._earlier.continued(recipe)
        if self._run.has(runs.RECORD):  # The release that began it may have had other defaults.
            task = recipe.task._replace(shape=self._run.record.shape)
            recipe = dataclasses.replace(recipe, task=task, **self._run.record.recipe)
        if recipe.options.patience:  # The validation loss comes with each report.
            recipe = dataclasses.replace(recipe, steps_per_report=recipe.steps_per_epoch)
        return recipe

    def finish(self) -> saved.EndToEnd:
        """Trains to the last step, and saves and returns the model."""
        run, dataset, objective = self._run, self._records.dataset, self._recipe.task.objective
        with run.exclusively():
            if not run.has(runs.RECORD):
                record = starting.record_of(dataset, self._recipe, self._inputs.precision, self._validation_records)
                run.write_json(runs.RECORD, dataclasses.asdict(record))
            if not run.has(runs.DIGESTS):
                overlap.remember(run, dataset, self._records.name, self._earlier.run if self._earlier else None)
            sample = self._inputs.first(self._held_out, objective.budget.sample) if self._held_out else None
            preparing = time.monotonic() - self._began
            history = self._fit(sample) if self._recipe.steps else []
            keras.mixed_precision.set_global_policy("float32")
            with Progress("Saving the model"):
                network = inference.in_float32(self._model)
                fitted = self._calibrate(network, sample) if upgrade.is_calibrated(run.record) else Calibration()
                best = stopping.best(history)
                training = Training(
                    **msgspec.structs.asdict(fitted),
                    **reporting.speed(history),
                    device=self._devices.description,
                    best_step=best.step if best else None,
                    preparing_seconds=preparing,
                )
                reports = [report.as_json(objective.training_metric) for report in history]
                run.write_json(runs.HISTORY, msgspec.to_builtins(training) | {"reports": reports})
                whole = self._form.of(network, self._recipe, fitted.temperature or 1, self._inputs.backbone)
                # Only these features are known to tell an unfamiliar image.
                if sample and self._architecture is photo:
                    self._fit_familiarity(sample.inputs)
                saving.write_model(run, whole.model)
            storage.at(run.folder).delete(run.path(runs.CHECKPOINT))
        return whole

    def _fit(self, held_out: LabelledArrays | None) -> list[LogEntry]:
        run, model, recipe, strategy = self._run, self._model, self._recipe, self._devices.strategy
        with strategy.scope():
            history, best_weights = saving.resume(run, model)
        step = history[-1].step if history else 0
        if step:
            say(f"Resuming from step {step:,}.")
        for_curve = LabelledArrays(*(one[: loop.curve_sample_size(recipe)] for one in held_out)) if held_out else None
        feed, steps = self._inputs.feed(self._records, step), TfSteps(model, recipe, strategy)
        preview = None if step else self._inputs.preview(self._sample)
        with self._records.naming_damage(), Progress("Training", recipe.steps, step, "steps") as progress:
            reports = loop.train(model, recipe, steps, feed, step, for_curve, progress.advance)
            if self._validation and recipe.options.patience:
                reports = stopping.stopping_early(
                    model, recipe, steps, self._validation, history, best_weights, reports
                )
            logged = reporting.logged(run, reports, recipe.task.objective.training_metric, preview)
            return reporting.run_loop(
                history, logged, recipe, progress, lambda past: saving.write_checkpoint(run, model, past, best_weights)
            )

    def _calibrate(self, network: keras.Model, held_out: LabelledArrays | None) -> Calibration:
        recipe, predict = self._recipe, predictor(self._form.for_prediction(network, self._recipe))

        def sample(name: str) -> tuple[Array, Array] | None:
            if not recipe.steps:  # A model that is taken in keeps its answers.
                return None
            # A train split that is too small to spare a validation slice stands in for it.
            found = (
                held_out
                if name == "eval"
                else self._validation or self._inputs.first(self._records, recipe.task.objective.budget.sample)
            )
            return (loop.predicted(predict, found.inputs, recipe.batch_size), found.labels) if found else None

        return recipe.task.objective.calibrate(sample)

    def _fit_familiarity(self, held_out: Array) -> None:
        strata = TARGETS[self._records.dataset.manifest.target].strata(
            self._records.rows(["label"])["label"].to_pylist()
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
