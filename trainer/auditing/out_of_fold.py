"""Out-of-fold predictions: each image is judged by a model that has not learnt from it."""

import dataclasses
from typing import Any, NamedTuple

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf
from numpy.typing import NDArray

from shardmill.errors import ShardmillError, UsageError
from shardmill.format.manifest import SMALL_SIDE, Dataset
from shardmill.images import shapes
from trainer import models
from trainer.auditing import folds
from trainer.devices import Devices
from trainer.input import batching, features
from trainer.models import backbones, frozen, inference, own
from trainer.models.recipe import Recipe, Task
from trainer.objectives import OBJECTIVES
from trainer.options import TrainOptions
from trainer.progress import Progress, say
from trainer.training import feeding, loop, train
from trainer.training.feeding import LabelledArrays
from trainer.training.tf_steps import TfSteps

FOLDS = 5
_BLOCK = 4096


class OutOfFold(NamedTuple):
    """For each row. The probability of a label that no other fold has is NaN."""

    label_probability: NDArray[np.float32]
    likeliest: NDArray[np.int64]
    likeliest_probability: NDArray[np.float32]
    judge: str  # What was used, in words.


def judge(dataset: Dataset, rows: pa.Table, model: str | None, devices: Devices) -> OutOfFold:
    """Predicts each row with a model that has not learnt from it.

    Without a `model`, large images get `photo` if it can be had, and the others the default CNN.
    """
    if model == "tutorial" or own.is_named(model or ""):
        raise UsageError(f"audit cannot use --model={model}. Give photo, default or a pretrained backbone.")
    if model is None and dataset.manifest.has_large_images:
        try:
            return _predict_folds(dataset, rows, "photo", devices)
        except backbones.Unavailable as error:
            say(f"Warning: {error}\nGoing on with the default CNN, which finds fewer wrong labels in photos.")
    return _predict_folds(dataset, rows, model or "default", devices)


def _predict_folds(dataset: Dataset, rows: pa.Table, model: str, devices: Devices) -> OutOfFold:
    manifest, fold_of = dataset.manifest, folds.assign_folds(rows, FOLDS)
    if len(set(fold_of.tolist())) < 2:
        raise ShardmillError(f"All of {dataset.folder} is one group or one picture, so nothing is left to judge it by.")
    objective = OBJECTIVES[manifest.target](manifest.labels)
    labels, is_small = objective.targets(rows["label"]), model == "default"
    shape = shapes.for_training(manifest.shape_range, None)
    shape = shapes.scaled(shape, min(SMALL_SIDE, shapes.mean_side(shape))) if is_small else shape
    options = TrainOptions(model=model, freeze=not is_small, preset="quick" if is_small else "standard")
    architecture = models.chosen(options)
    recipe = architecture.recipe(Task(shape, len(manifest.labels), len(rows), (), objective), options)
    everything = _pixels(dataset, rows, recipe) if is_small else _features(dataset, rows, recipe)

    found = np.full(len(rows), np.nan, np.float32), labels.copy(), np.full(len(rows), np.nan, np.float32)
    for fold in np.unique(fold_of).tolist():
        judged, others = np.flatnonzero(fold_of == fold), folds.training_rows(rows, fold_of == fold)
        if not len(others):
            continue
        sizes = np.bincount(labels[others], minlength=recipe.task.classes)
        task = recipe.task._replace(records=len(others), class_sizes=tuple(sizes.tolist()))
        with train.keras_settings(fold, devices.precision if is_small else "float32"):
            fold_recipe = dataclasses.replace(architecture.recipe(task, options), task=task)
            trained = _trained(
                architecture,
                fold_recipe,
                LabelledArrays(everything, labels),
                others,
                f"Fold {fold + 1} of {FOLDS}",
                devices,
            )
        for block in np.array_split(judged, len(judged) // _BLOCK + 1):
            probabilities = trained.predict(everything[block], recipe.batch_size, verbose=0)
            given = probabilities[np.arange(len(block)), labels[block]]
            found[0][block] = np.where(sizes[labels[block]], given, np.nan)
            found[1][block], found[2][block] = probabilities.argmax(axis=1), probabilities.max(axis=1)
    what = "the default CNN" if is_small else f"a head on the frozen {options.backbone}"
    return OutOfFold(*found, f"{what} at {recipe.task.shape.width}x{recipe.task.shape.height}, in {FOLDS} folds")


def _features(dataset: Dataset, rows: pa.Table, recipe: Recipe) -> NDArray[Any]:
    with Progress("Loading the model"):
        backbone = frozen.backbone(recipe)
    return features.cached_features(backbone, dataset, rows, dataset.manifest.options["fit"])


def _pixels(dataset: Dataset, rows: pa.Table, recipe: Recipe) -> NDArray[Any]:
    pixels, size = features.on_disk((len(rows), *recipe.task.shape), np.uint8), 256
    with Progress("Reading", len(rows)) as progress:
        for number, images in enumerate(
            batching.images_at(dataset, rows, recipe.task.shape, dataset.manifest.options["fit"], size)
        ):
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
    network = architecture.network(
        recipe, np.array(data.inputs[chosen[: max(1, train.SAMPLE_BYTES // data.inputs[0].nbytes)]])
    )
    architecture.compile(network, recipe, devices.jit)
    feed = feeding.from_arrays(data, recipe, 0, (chosen[order] for order in feeding.shuffled(recipe, 0)))
    with Progress(name, recipe.steps, unit="steps") as progress:
        steps = TfSteps(network, recipe, tf.distribute.get_strategy())
        for _ in loop.train(network, recipe, steps, feed, on_steps=progress.advance):
            pass
    return inference.for_prediction(network, recipe)
