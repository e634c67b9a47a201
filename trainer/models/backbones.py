"""Pretrained keras-hub backbones, built at the training size and with the normalisation that they were trained with."""

import json
import math
import os
from types import ModuleType
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from shardmill.errors import ShardmillError
from shardmill.images.shapes import Shape

_LEAST_SIDE = 96  # Backbones shrink an image up to 32 times, so smaller ones are enlarged.
_HUGGING_FACE = "hf://"


class Unavailable(ShardmillError):
    """The backbone cannot be had here, for want of the `pretrained` extra or of a network."""


def hub() -> ModuleType:
    """Importing it also lets Keras load a saved model that holds its layers."""
    try:
        import keras_hub
    except ImportError as error:
        raise Unavailable(
            f"A pretrained model needs the `pretrained` extra ({error}). "
            'In the checkout, run: pip install ".[pretrained]"'
        ) from None
    return keras_hub


def features(name: str, pixels: Any, as_first_released: bool = False) -> Any:
    """Applies a backbone to pixels of 0 to 255, and gives one vector for each image.

    The first release used a transformer at its own size and on unscaled pixels, and its checkpoints need that.
    """
    backbone, scale, offset = _loaded(name, as_first_released)
    shape = Shape(*pixels.shape[1:])
    enlarged = max(1, _LEAST_SIDE / min(shape.height, shape.width))
    size = [math.ceil(side * enlarged) for side in shape[:2]]
    if hasattr(backbone, "patch_size") and not as_first_released:
        backbone = _at_size(backbone, max(size))
    (entry,) = keras.tree.flatten(backbone.input)
    size = [fixed or own for fixed, own in zip(entry.shape[1:3], size, strict=True)]
    # Not a Resizing layer, which switches the layers after it to training unless the caller says otherwise.
    x = pixels if size == list(shape[:2]) else ops.image.resize(pixels, size)
    if shape.channels == 1:
        x = layers.Concatenate()([x, x, x])
    x = layers.Rescaling(np.array(scale).tolist(), np.array(offset).tolist())(x)
    found = keras.tree.flatten(backbone(keras.tree.pack_sequence_as(backbone.input, [x])))[-1]
    if len(found.shape) == 3 and not as_first_released:  # A transformer's class token, and the mean of its patches.
        return layers.Concatenate()([found[:, 0], layers.GlobalAveragePooling1D()(found[:, 1:])])
    pooling = {4: layers.GlobalAveragePooling2D, 3: layers.GlobalAveragePooling1D, 2: layers.Identity}
    return pooling[len(found.shape)]()(found)


def has_transformer(model: keras.Model) -> bool:
    """Whether one of the model's own layers is a vision transformer."""
    return any(hasattr(layer, "patch_size") for layer in model.layers)


def _loaded(name: str, as_first_released: bool) -> tuple[keras.Model, Any, Any]:
    """The backbone, and the scale and offset of its pixels."""
    keras_hub = hub()
    try:
        backbone = keras_hub.models.Backbone.from_preset(name)
        if converter := keras_hub.layers.ImageConverter.from_preset(name):
            return backbone, converter.scale or 1.0, converter.offset or 0.0
        return (backbone, 1.0, 0.0) if as_first_released else (backbone, *_as_transformers_normalises(name))
    except Exception as error:  # Each hub's client has errors of its own.
        raise Unavailable(
            f"{name} could not be loaded as an image backbone: {error} Check the name, the network, and that "
            "keras-hub knows this kind of model. A folder must hold the backbone and its image converter, "
            "as `save_to_preset` writes them."
        ) from None


def _as_transformers_normalises(name: str) -> tuple[Any, Any]:
    """keras-hub does not read this file for every kind of model."""
    import huggingface_hub

    file = "preprocessor_config.json"
    is_remote = name.startswith(_HUGGING_FACE)
    path = (
        huggingface_hub.hf_hub_download(name.removeprefix(_HUGGING_FACE), file)
        if is_remote
        else os.path.join(name, file)
    )
    with open(path) as opened:
        settings = json.load(opened)
    mean, std = np.array(settings["image_mean"]), np.array(settings["image_std"])
    return 1 / 255 / std, -mean / std


def _at_size(backbone: keras.Model, side: int) -> keras.Model:
    """A vision transformer for about this side. Only its table of the patches' positions depends on the size."""
    patch = int(np.ravel(backbone.patch_size)[0])
    (entry,) = keras.tree.flatten(backbone.input)
    before, grid = (entry.shape[1] or 0) // patch, round(side / patch)
    if before and grid != before:
        resized = type(backbone).from_config(backbone.get_config() | {"image_shape": (grid * patch, grid * patch, 3)})
        for new, old in zip(resized.weights, backbone.weights, strict=True):
            new.assign(old if new.shape == old.shape else ops.reshape(_regridded(old, before, grid), new.shape))
        backbone = resized
    return backbone


def _regridded(positions: Any, before: int, grid: int) -> Any:
    table = ops.reshape(positions, (-1, positions.shape[-1]))
    tokens, patches = table[: -(before**2)], ops.reshape(table[-(before**2) :], (before, before, -1))
    return ops.concatenate([tokens, ops.reshape(ops.image.resize(patches, (grid, grid), "bicubic"), (grid**2, -1))])
