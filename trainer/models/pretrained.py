"""Fine-tunes the whole of a pretrained backbone."""

import dataclasses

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
    """A few epochs at a low learning rate."""
    epochs = _EPOCHS[options.preset]
    return Recipe.settle(
        task,
        options,
        batch_size=32,
        learning_rate=_LEARNING_RATE,
        epochs=epochs,
        fewest_steps=epochs * _FEWEST_STEPS_PER_EPOCH,
    )


def network(recipe: Recipe, sample: Images) -> keras.Model:
    """The backbone, with a new last layer."""
    pixels = keras.Input(tuple(recipe.task.shape))
    features = backbones.features(recipe.options.backbone, pixels, recipe.as_first_released)
    head = layers.Dense(recipe.task.classes, "softmax", kernel_initializer="zeros", dtype="float32")
    return keras.Model(pixels, head(layers.Rescaling(_HEAD_SPEED)(features)))


def compile(model: keras.Model, recipe: Recipe, jit: bool) -> None:
    """AdamW, with a long rise of the learning rate."""
    _hold_fixed(model, recipe)
    if backbones.has_transformer(model) and not (recipe.options.learning_rate or recipe.as_first_released):
        recipe = dataclasses.replace(recipe, learning_rate=recipe.learning_rate * _TRANSFORMER_SHARE)
    schedule.compile_smoothed(model, keras.optimizers.AdamW(schedule.Triangle(recipe, rising_share=0.15)), 0.1, jit)


def _hold_fixed(model: keras.Model, recipe: Recipe) -> None:
    """Marks what must not learn. A saved backbone forgets these marks."""
    for layer in model._flatten_layers():
        if isinstance(layer, layers.BatchNormalization):  # Small batches would spoil its statistics.
            layer.trainable = False
    for weight in () if recipe.as_first_released else model.weights:
        # DINOv2 works the first out again when it is loaded, and uses the second only in its own training.
        if weight.name in ("interpolated_position_embeddings", "mask_token"):
            weight.trainable = False
