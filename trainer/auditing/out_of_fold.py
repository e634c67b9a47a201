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
from trainer.devices import Devices
from trainer.input import features
from trainer.models.recipe import Recipe
from trainer.options import TrainOptions
from trainer.progress import Progress
from trainer.training import feeding, folds, inputs, loop, starting, train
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
        raise ShardmillError(f"All of {dataset.folder} is one group or one image, so nothing is left to judge it by.")
    architecture, kind = models.FAMILIES[manifest.target].architecture(options), inputs.kind_for(options)
    devices = kind.suited(devices, options)
    whole = architecture.recipe(starting.task_for(manifest, rows, shape), options)
    with Progress("Loading the model"):
        source = kind.of(whole, dataset, devices)
    data = source.at(dataset, rows, source.precision)
    for fold in np.unique(fold_of).tolist():
        judged, others = np.flatnonzero(fold_of == fold), folds.training_rows(rows, fold_of == fold)
        if not len(others):
            continue
        task = starting.task_for(manifest, rows.take(others), whole.task.shape)
        with train.keras_settings(options.seed + fold, devices.precision):
            recipe = dataclasses.replace(architecture.recipe(task, options), task=task)
            with devices.strategy.scope():
                network = architecture.network(recipe, np.array(data.inputs[others[: source.sample_size]]))
                architecture.compile(network, recipe, devices.jit)
            _train(network, recipe, data, others, f"Fold {fold + 1} of {count}", devices)
            form = models.FAMILIES[manifest.target].saved_as(options, recipe.augment)
            run = predictor(form.for_prediction(network, recipe))
        for block in np.array_split(judged, len(judged) // task.objective.budget.sample + 1):
            yield Block(
                fold, block, loop.predicted(run, data.inputs[block], recipe.batch_size), recipe, data.labels[block]
            )


def _train(
    network: keras.Model, recipe: Recipe, data: LabelledArrays, chosen: NDArray[np.int64], name: str, devices: Devices
) -> None:
    """Trains a network on the chosen rows alone."""
    feed = feeding.from_arrays(data, recipe, 0, (chosen[order] for order in feeding.shuffled(recipe, 0)))
    with Progress(name, recipe.steps, unit="steps") as progress:
        for _ in loop.train(
            network, recipe, TfSteps(network, recipe, devices.strategy), feed, on_steps=progress.advance
        ):
            pass
