"""Out-of-fold predictions: each image is judged by a model that has not learnt from it."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardmill.errors import ShardmillError
from shardmill.format.manifest import Dataset
from shardmill.images.shapes import Shape
from trainer import models
from trainer.auditing import folds
from trainer.devices import Devices
from trainer.input import batching, disk_arrays, features, truths
from trainer.models import inference
from trainer.models.recipe import Recipe
from trainer.objectives import OBJECTIVES
from trainer.options import TrainOptions
from trainer.progress import Progress
from trainer.training import feeding, loop, starting, train
from trainer.training.feeding import LabelledArrays
from trainer.training.tf_steps import TfSteps, predictor

COLUMNS = [*features.COLUMNS, *folds.COLUMNS, "annotation_counts"]  # Of the index.


class Block(NamedTuple):
    """Some rows of one fold, and the outputs of the model that was trained on the other folds."""

    fold: int
    rows: NDArray[np.int64]
    outputs: NDArray[np.float32]
    recipe: Recipe
    targets: NDArray[Any]  # As the loss takes them.


def predict(
    dataset: Dataset, rows: pa.Table, options: TrainOptions, shape: Shape, count: int, devices: Devices
) -> Iterator[Block]:
    """Cuts these rows of the index into `count` folds, and trains a model for each. `shape` is that of the images."""
    manifest, fold_of = dataset.manifest, folds.assign_folds(rows, count)
    if len(set(fold_of.tolist())) < 2:
        raise ShardmillError(f"All of {dataset.folder} is one group or one picture, so nothing is left to judge it by.")
    architecture, devices = models.chosen(options, OBJECTIVES[manifest.target].is_dense), train.suited(devices, options)
    whole = architecture.recipe(starting.task_for(manifest, rows, shape), options)
    inputs = _features(dataset, rows, whole, devices) if options.is_frozen else _pixels(dataset, rows, whole)
    data = LabelledArrays(inputs, truths.training_targets(whole.task.objective, dataset, rows, whole.task.shape))
    for fold in np.unique(fold_of).tolist():
        judged, others = np.flatnonzero(fold_of == fold), folds.training_rows(rows, fold_of == fold)
        if not len(others):
            continue
        task = starting.task_for(manifest, rows.take(others), whole.task.shape)
        with train.keras_settings(options.seed + fold, devices.precision):
            recipe = dataclasses.replace(architecture.recipe(task, options), task=task)
            run = predictor(_trained(architecture, recipe, data, others, f"Fold {fold + 1} of {count}", devices))
        for block in np.array_split(judged, len(judged) // task.objective.sample_size + 1):
            yield Block(fold, block, loop.predicted(run, inputs[block], recipe.batch_size), recipe, data.labels[block])


def _features(dataset: Dataset, rows: pa.Table, recipe: Recipe, devices: Devices) -> Any:
    with Progress("Loading the model"):
        backbone = models.frozen_backbone(recipe)
    precision = features.precision_for(recipe.options, dataset, devices.is_gpu)
    return features.cached_features(backbone, precision, dataset, rows, dataset.manifest.options["fit"])


def _pixels(dataset: Dataset, rows: pa.Table, recipe: Recipe) -> NDArray[Any]:
    pixels, size = disk_arrays.on_disk((len(rows), *recipe.task.shape), np.uint8), 256
    batches = batching.images_at(dataset, rows, recipe.task.shape, dataset.manifest.options["fit"], size)
    with Progress("Reading", len(rows)) as progress:
        for number, images in enumerate(batches):
            pixels[number * size :][:size] = images
            progress.advance(len(images))
    return pixels


def _trained(
    architecture: models.Architecture,
    recipe: Recipe,
    data: LabelledArrays,
    chosen: NDArray[np.int64],
    name: str,
    devices: Devices,
) -> keras.Model:
    """Returns a model that has learnt from the chosen rows alone."""
    sample = np.array(data.inputs[chosen[: max(1, train.SAMPLE_BYTES // data.inputs[0].nbytes)]])
    with devices.strategy.scope():
        network = architecture.network(recipe, sample)
        architecture.compile(network, recipe, devices.jit)
    feed = feeding.from_arrays(data, recipe, 0, (chosen[order] for order in feeding.shuffled(recipe, 0)))
    with Progress(name, recipe.steps, unit="steps") as progress:
        for _ in loop.train(
            network, recipe, TfSteps(network, recipe, devices.strategy), feed, on_steps=progress.advance
        ):
            pass
    return inference.for_prediction(network, recipe)
