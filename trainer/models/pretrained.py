"""Fine-tunes the whole of a pretrained backbone."""

import dataclasses
from typing import Any

import keras
from keras import layers

from trainer.models import backbones, schedule
from trainer.models.recipe import Images, Recipe, Task
from trainer.options import TrainOptions

_EPOCHS = {"quick": 2, "standard": 5, "long": 15, "large": 15, "wide": 15}
_FEWEST_STEPS_PER_EPOCH = 10
_HEAD_SPEED = 10.0  # The new last layer has to learn faster than the rest.
_LEARNING_RATE = 3e-4
_TRANSFORMER_SHARE = 0.1  # Of the learning rate. At the full rate a transformer forgets what it has learnt.


def recipe(task: Task, options: TrainOptions) -> Recipe:
    """Returns a recipe of a few epochs at a low learning rate."""
    epochs = _EPOCHS[options.preset]
    return Recipe.resolve(
        task,
        options,
        batch_size=32,
        learning_rate=_LEARNING_RATE,
        epochs=epochs,
        fewest_steps=epochs * _FEWEST_STEPS_PER_EPOCH,
    )


def network(recipe: Recipe, sample: Images) -> keras.Model:
    """Returns the backbone, with a new last layer."""
    pixels = keras.Input(tuple(recipe.task.shape))
    return with_head(recipe, pixels, backbones.features(recipe.options.backbone, pixels))


def with_head(recipe: Recipe, pixels: Any, features: Any) -> keras.Model:
    """Returns the model from `pixels`, through `features`, to a new last layer."""
    return keras.Model(pixels, recipe.task.outputs(layers.Rescaling(_HEAD_SPEED)(features), kernel_initializer="zeros"))


def compile(model: keras.Model, recipe: Recipe, jit: bool) -> None:
    """Compiles with AdamW and a long warm-up."""
    backbones.prepare_for_fine_tuning(model)
    if backbones.has_transformer(model) and not recipe.options.learning_rate:
        recipe = dataclasses.replace(recipe, learning_rate=recipe.learning_rate * _TRANSFORMER_SHARE)
    compile_as_given(model, recipe, jit)


def compile_as_given(model: keras.Model, recipe: Recipe, jit: bool) -> None:
    """Compiles at the recipe's own learning rate."""
    backbones.freeze_batch_statistics(model)
    optimizer = keras.optimizers.AdamW(schedule.WarmupLinearDecay(recipe, warmup_share=0.15))
    recipe.compile(model, optimizer, 0.1, jit)
