"""`--freeze`: a linear head that learns from the features of a backbone, which does not change."""

import dataclasses

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray

from trainer.models import backbones, saved, schedule
from trainer.models.recipe import Recipe, Task
from trainer.options import TrainOptions

_EPOCHS = {"quick": 10, "standard": 30, "long": 60, "large": 60, "wide": 60}
_FEWEST_STEPS, _MOST_STEPS = 10, 1000  # For each of those epochs.
_BATCH_SIZE, _LEARNING_RATE, _DROPOUT, _SMOOTHING = 128, 1e-3, 0.5, 0.1


def recipe(task: Task, options: TrainOptions) -> Recipe:
    """Returns a recipe with many steps, since a step costs almost nothing."""
    epochs = _EPOCHS[options.preset]
    enough = min(epochs, max(2, epochs * _MOST_STEPS * _BATCH_SIZE / task.records))
    resolved = Recipe.resolve(
        task,
        options,
        batch_size=_BATCH_SIZE,
        learning_rate=_LEARNING_RATE,
        epochs=enough,
        fewest_steps=epochs * _FEWEST_STEPS,
    )
    return dataclasses.replace(resolved, augment="none", steps_per_report=max(10, min(1000, resolved.steps // 10)))


def backbone(recipe: Recipe) -> keras.Model:
    """Returns the model from pixels to features."""
    pixels = keras.Input(tuple(recipe.task.shape))
    return keras.Model(pixels, backbones.features(recipe.options.backbone, pixels), name=saved.BACKBONE)


def network(recipe: Recipe, sample: NDArray[np.float32]) -> keras.Model:
    """Returns a linear head on standardised features."""
    std = sample.std(axis=0) + 0.1 * sample.std(axis=0).mean() + 1e-6  # One that never varies is not blown up.
    features = keras.Input(sample.shape[1:])
    x = layers.Rescaling((1 / std).tolist(), (-sample.mean(axis=0) / std).tolist())(features)
    x = layers.Dropout(_DROPOUT)(x)
    return keras.Model(features, recipe.task.outputs(x, kernel_initializer="zeros"))


def compile(model: keras.Model, recipe: Recipe, jit: bool) -> None:
    """Compiles with Adam and a short warm-up."""
    recipe.compile(model, keras.optimizers.Adam(schedule.WarmupLinearDecay(recipe, warmup_share=0.05)), _SMOOTHING, jit)
