"""A small CNN that learns in a few epochs, after Keller Jordan's airbench.

A fixed first layer whitens patches, the convolutions start as the identity, and Muon trains them.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from trainer.models import schedule
from trainer.models.muon import ConvMuon
from trainer.models.recipe import Images, Recipe, Task
from trainer.options import TrainOptions


class Preset(NamedTuple):
    """The size of the network and the length of its training."""

    widths: tuple[int, int, int]
    residual: bool
    epochs: int
    batch_size: int
    learning_rate: float


# A released preset keeps its layers, so that the checkpoints of unfinished runs still fit.
PRESETS = {
    "quick": Preset((16, 32, 64), False, 4, 128, 0.06),
    "standard": Preset((32, 64, 128), False, 7, 128, 0.06),
    "long": Preset((32, 64, 128), False, 14, 128, 0.06),
    "large": Preset((32, 96, 192), False, 11, 128, 0.045),
    "wide": Preset((128, 384, 512), True, 45, 512, 0.1),
}
LABEL_SMOOTHING = 0.2
ACTIVATION = "relu"
LOGIT_SCALE = 1 / 9
_FEWEST_STEPS_PER_EPOCH = 40  # A small dataset gets more epochs.
_SMALL_GREY_SHARE = 0.6  # Of the epochs. Such images hold less to learn.
_GRID = 36  # Larger images are read in patches, on a grid of about this side.
_WHITENED_COMPONENTS = 12


def recipe(task: Task, options: TrainOptions) -> Recipe:
    """Returns the preset's numbers, with more epochs for a small dataset."""
    preset = PRESETS[options.preset]
    is_small_and_grey = task.shape.channels == 1 and max(task.shape[:2]) <= _GRID
    epochs = preset.epochs * (_SMALL_GREY_SHARE if is_small_and_grey else 1)
    return Recipe.resolve(
        task,
        options,
        batch_size=preset.batch_size,
        learning_rate=preset.learning_rate,
        epochs=epochs,
        fewest_steps=round(epochs * _FEWEST_STEPS_PER_EPOCH),
    )


def network(recipe: Recipe, sample: Images) -> keras.Model:
    """Returns the CNN: whitening, and then three blocks that each halve the image."""
    preset, classes = PRESETS[recipe.options.preset], recipe.task.classes
    pixels = keras.Input(tuple(recipe.task.shape))
    x = _whitened(pixels, sample)
    for width in (*preset.widths[:2], max(preset.widths[2], min(512, classes))):
        x = _convolved(x, width)
        x = _activated(layers.MaxPooling2D(2)(x) if min(x.shape[1:3]) > 1 else x)
        shortcut = x
        x = _activated(_convolved(x, width))
        if preset.residual:
            x = layers.Add()([shortcut, _activated(_convolved(x, width))])
    x = layers.Rescaling(LOGIT_SCALE)(layers.GlobalMaxPooling2D()(x))
    return keras.Model(pixels, recipe.task.outputs(x))


def compile(model: keras.Model, recipe: Recipe, jit: bool) -> None:
    """Compiles with Muon and a short warm-up."""
    recipe.compile(model, ConvMuon(schedule.WarmupLinearDecay(recipe, warmup_share=0.05)), LABEL_SMOOTHING, jit)


def _whitened(pixels: Any, sample: Images) -> Any:
    """Projects each patch on the sample's principal components, scaled to unit variance, with both signs."""
    _, height, width, channels = sample.shape
    stride = max(1, min(height, width) // _GRID)
    side = min(stride + 1, height, width)
    mean, std = float(sample.mean()), max(1.0, float(sample.std()))
    windows = np.lib.stride_tricks.sliding_window_view(sample, (side, side, channels), axis=(1, 2, 3))
    patches = (windows[:, :: stride + 1, :: stride + 1].reshape(-1, side * side * channels) - mean) / std
    variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
    kept = (directions / np.sqrt(np.maximum(variances, 0) + 5e-4))[:, -_WHITENED_COMPONENTS * min(stride, 2) :]
    kernel = np.concatenate([kept, -kept], axis=1).reshape(side, side, channels, -1)

    whitening = layers.Conv2D(kernel.shape[-1], side, stride, use_bias=False, activation=ACTIVATION, trainable=False)
    x = whitening(layers.Rescaling(1 / std, -mean / std)(pixels))
    whitening.set_weights([kernel])
    return x


def _convolved(x: Any, filters: int) -> Any:
    convolution = layers.Conv2D(filters, 3, padding="same", use_bias=False)
    convolved = convolution(x)
    (kernel,) = convolution.get_weights()
    passed_through = np.arange(min(x.shape[-1], filters))
    kernel[..., passed_through] = 0
    kernel[1, 1, passed_through, passed_through] = 1
    convolution.set_weights([kernel])
    return convolved


def _activated(x: Any) -> Any:
    return layers.Activation(ACTIVATION)(layers.BatchNormalization(momentum=0.8, epsilon=1e-5, scale=False)(x))
