"""Fine-tunes a keras-hub image backbone, with the normalisation that it was trained with."""

import math
import os
from types import ModuleType
from typing import Any

import keras
import numpy as np
from keras import layers

from shardmill.errors import ShardmillError, UsageError, suggestion
from trainer.models import fitting
from trainer.models.recipe import Images, Recipe, Task
from trainer.options import TrainOptions

_EPOCHS = {"quick": 2, "standard": 5, "long": 15, "large": 15, "wide": 15}
_FEWEST_STEPS_PER_EPOCH = 10
_LEAST_SIDE = 96  # Backbones shrink an image 32 times, so smaller ones are enlarged.
_HEAD_SPEED = 10.0  # The new last layer has to learn faster than the rest.


def hub() -> ModuleType:
    """Importing it also lets Keras load a saved model that holds its layers."""
    try:
        import keras_hub
    except ImportError as error:
        raise ShardmillError(
            f"A pretrained model needs the `pretrained` extra ({error}). "
            'In the checkout, run: pip install ".[pretrained]"'
        ) from None
    return keras_hub


def check_name(name: str, built_in: list[str]) -> None:
    """Refuses a mistyped --model before anything is downloaded."""
    if "://" in name or os.path.isdir(name):
        return
    if suggestion(name, built_in) or name not in hub().models.Backbone.presets:
        raise UsageError(
            f"--model={name} is not {' or '.join(built_in)}, a folder, a keras-hub preset or an address such as "
            f"hf://timm/resnet18.a1_in1k.{suggestion(name, built_in)}"
        )


def recipe(task: Task, options: TrainOptions) -> Recipe:
    """A few epochs at a low learning rate."""
    epochs = _EPOCHS[options.preset]
    return Recipe.settle(
        task, options, batch_size=32, learning_rate=3e-4, epochs=epochs, fewest_steps=epochs * _FEWEST_STEPS_PER_EPOCH
    )


def network(recipe: Recipe, sample: Images) -> keras.Model:
    """The backbone, with a new last layer."""
    keras_hub, name, shape = hub(), recipe.options.model, recipe.task.shape
    try:
        backbone = keras_hub.models.Backbone.from_preset(name)
        converter = keras_hub.layers.ImageConverter.from_preset(name)
    except Exception as error:  # Each hub's client has errors of its own.
        raise ShardmillError(
            f"--model={name} could not be loaded as an image backbone: {error} Check the name, the network, and that "
            "keras-hub knows this kind of model. A folder must hold the backbone and its image converter, "
            "as `save_to_preset` writes them."
        ) from None
    # Small batches would spoil the statistics that batch norm has learnt.
    for layer in backbone._flatten_layers():
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = False

    x = pixels = keras.Input(tuple(shape))
    (entry,) = keras.tree.flatten(backbone.input)
    enlarged = max(1, _LEAST_SIDE / min(shape.height, shape.width))
    size = [fixed or math.ceil(own * enlarged) for fixed, own in zip(entry.shape[1:3], shape, strict=False)]
    if size != list(shape[:2]):
        x = layers.Resizing(*size)(x)
    if shape.channels == 1:
        x = layers.Concatenate()([x, x, x])
    scale, offset = (getattr(converter, name, None) for name in ("scale", "offset"))
    x = layers.Rescaling(np.array(scale or 1.0).tolist(), np.array(offset or 0.0).tolist())(x)
    features = _pooled(backbone(keras.tree.pack_sequence_as(backbone.input, [x])))
    head = layers.Dense(recipe.task.classes, "softmax", kernel_initializer="zeros", dtype="float32")
    return keras.Model(pixels, head(layers.Rescaling(_HEAD_SPEED)(features)))


def _pooled(outputs: Any) -> Any:
    """One vector for each image, from a feature map or from a transformer's tokens."""
    features = keras.tree.flatten(outputs)[-1]
    pooling = {4: layers.GlobalAveragePooling2D, 3: layers.GlobalAveragePooling1D, 2: layers.Identity}
    return pooling[len(features.shape)]()(features)


def compile(model: keras.Model, recipe: Recipe, jit: bool) -> None:
    """AdamW, with a long rise of the learning rate."""
    fitting.compile_smoothed(model, keras.optimizers.AdamW(fitting.Triangle(recipe, rising_share=0.15)), 0.1, jit)
