"""A detector or a segmenter: a small convolutional head on a pretrained backbone, which is frozen by default."""

import dataclasses
import math
from typing import Any, cast

import keras
from keras import layers

from shardmill.images import shapes
from trainer.models import backbones, feature_maps, saved, schedule
from trainer.models.recipe import Recipe, Task
from trainer.objectives.dense import DensePrediction
from trainer.options import TrainOptions

SIDE, LEAST_SIDE, _PATCH = 448, 224, 14
_EPOCHS = {"quick": 5, "standard": 15, "long": 40, "large": 40, "wide": 40}
_FEWEST_STEPS, _MOST_STEPS = 20, 1000  # For each of those epochs.
_BATCH_SIZE, _LEARNING_RATE, _WARMUP_SHARE, _DROPOUT = 4, 3e-3, 0.1, 0.2
_STEPS_OF_FULL_DECAY = 1000  # A longer run decays its weights by no more in all.
_WIDTH, _FINE_WIDTH = 96, {2: 48, 4: 24}  # The second by the objective's upsampling.
_BACKBONE_SHARES = {True: 0.005, False: 0.05}  # Of the learning rate, by whether the backbone is a transformer.
_GOING_ON = 0.3  # The share of the learning rate for a head that has been trained already.


class FrozenBackbone:
    """Only the head learns, from features that are computed once."""

    def recipe(self, task: Task, options: TrainOptions) -> Recipe:
        return dataclasses.replace(_recipe(task, options), augment="none")

    def network(self, recipe: Recipe, sample: Any) -> keras.Model:
        return _head(recipe, sample.shape[1:])

    def compile(self, model: keras.Model, recipe: Recipe, jit: bool) -> None:
        rate = schedule.WarmupLinearDecay(recipe, _WARMUP_SHARE)
        decay = cast(DensePrediction, recipe.task.objective).weight_decay * min(1, _STEPS_OF_FULL_DECAY / recipe.steps)
        recipe.compile(model, keras.optimizers.AdamW(rate, weight_decay=decay), 0, jit)


class FineTuning:
    """The backbone learns with the head, but more slowly."""

    def recipe(self, task: Task, options: TrainOptions) -> Recipe:
        return _recipe(task, options)

    def network(self, recipe: Recipe, sample: Any) -> keras.Model:
        features = backbone(recipe)
        return saved.joined(features, _head(recipe, features.output_shape[1:]))

    def compile(self, model: keras.Model, recipe: Recipe, jit: bool) -> None:
        rate, pretrained = schedule.WarmupLinearDecay(recipe, _WARMUP_SHARE), saved.DenseModel(model).backbone
        backbones.prepare_for_fine_tuning(pretrained)
        share = _BACKBONE_SHARES[backbones.has_transformer(pretrained)]
        recipe.compile(model, _SlowBackbone(rate, pretrained.trainable_weights, share), 0, jit)


def _recipe(task: Task, options: TrainOptions) -> Recipe:
    """Returns the recipe, at a size of about the images' own that keeps their proportions."""
    side = shapes.mean_side(task.shape)
    scale = 1 if options.image_size else min(SIDE, max(LEAST_SIDE, side)) / side
    height, width = (max(2, round(own * scale / _PATCH)) * _PATCH for own in task.shape[:2])
    epochs = _EPOCHS[options.preset]
    return Recipe.resolve(
        task._replace(shape=shapes.Shape(height, width, 3)),
        options,
        batch_size=_BATCH_SIZE,
        learning_rate=_LEARNING_RATE * (_GOING_ON if options.init else 1),
        epochs=min(epochs, max(2, epochs * _MOST_STEPS * _BATCH_SIZE / task.records)),
        fewest_steps=epochs * _FEWEST_STEPS,
    )


def backbone(recipe: Recipe) -> keras.Model:
    """Returns the model from pixels to a grid of features."""
    pixels = keras.Input(tuple(recipe.task.shape))
    return keras.Model(pixels, feature_maps.grid(recipe.options.backbone, pixels), name=saved.BACKBONE)


def _head(recipe: Recipe, shape: tuple[int, ...]) -> keras.Model:
    """The backbone's coarse grid says what is there, and a branch from the pixels says where its edges are."""
    objective = cast(DensePrediction, recipe.task.objective)
    grid, upsampling = keras.Input(shape), objective.upsampling
    features, pixels = feature_maps.separated(grid)
    x = _convolved(layers.SpatialDropout2D(_DROPOUT)(features), _WIDTH, 1)
    x = layers.Add()([x, _convolved(x, _WIDTH, 3)])
    # Two halvings let each cell see most of the image, as a large object needs.
    wide = _convolved(_convolved(_convolved(x, _WIDTH, 3, stride=2), _WIDTH, 3, stride=2), _WIDTH, 3)
    x = layers.Add()([x, backbones.resized(wide, shape[:2])])
    coarse = layers.Add()([x, _convolved(x, _WIDTH, 3)])

    width = _FINE_WIDTH[upsampling]
    x = feature_maps.depth_to_space(layers.Conv2D(width * upsampling**2, 1)(coarse), upsampling)
    for _ in range(int(math.log2(feature_maps.PIXELS_ACROSS // upsampling))):
        pixels = _convolved(pixels, 16, 3, stride=2)
    x = _convolved(layers.Concatenate()([x, pixels]), width, 3)
    if objective.uses_coarse_features:
        x = layers.Concatenate()([x, backbones.resized(coarse, x.shape[1:3])])
    return keras.Model(grid, recipe.task.outputs(x))


def _convolved(x: Any, width: int, side: int, stride: int = 1) -> Any:
    x = layers.Conv2D(width, side, stride, "same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))


class _SlowBackbone(keras.optimizers.Adam):
    """Changes a pretrained backbone's weights by a share of the learning rate, so that it keeps what it knows."""

    def __init__(self, learning_rate: Any, weights: list[Any], share: float) -> None:
        super().__init__(learning_rate, name="adam")
        self._shares = {self._var_key(weight): share for weight in weights}

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        super().update_step(gradient, variable, learning_rate * self._shares.get(self._var_key(variable), 1.0))
