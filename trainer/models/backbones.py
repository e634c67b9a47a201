"""Pretrained keras-hub backbones, built at the training size and with the normalisation that they were trained with."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from shardmill.errors import ShardmillError
from trainer.options import PHOTO_BACKBONE, PHOTO_REVISION

_LEAST_SIDE = 96  # Backbones shrink an image up to 32 times, so smaller ones are enlarged.
_HUGGING_FACE = "hf://"
_REVISIONS = {PHOTO_BACKBONE: PHOTO_REVISION}
_NEEDED, _FILES = ("config.json", "model.safetensors"), ["*.json", "*.safetensors", "*.weights.h5"]


class Unavailable(ShardmillError):
    """The backbone cannot be had here, for want of the `pretrained` extra or of a network."""


def hub() -> ModuleType:
    """Imports and returns keras-hub. That also lets Keras load a saved model that holds its layers."""
    try:
        import keras_hub
    except ImportError as error:
        raise Unavailable(
            f"A pretrained model needs the `pretrained` extra ({error}). "
            'In the checkout, run: pip install ".[pretrained]"'
        ) from None
    return keras_hub


def features(name: str, pixels: Any) -> Any:
    """Applies a backbone to pixels of 0 to 255, and returns one vector for each image."""
    backbone, scaling = load_with_scaling(name)
    if hasattr(backbone, "patch_size"):
        backbone = _at_size(backbone, max(_enlarged(pixels)))
    found = last_layer(backbone, pixels, *scaling)
    if len(found.shape) == 3:  # A transformer's class token, and the mean of its patches.
        return layers.Concatenate()([found[:, 0], pooled(found[:, 1:])])
    return pooled(found)


def load_with_scaling(name: str) -> tuple[keras.Model, tuple[Any, Any]]:
    """Returns the backbone, and the scale and offset of its pixels."""
    backbone, scaling = load(name)
    with _explaining_failure(name):
        return backbone, scaling or _transformers_scaling(name)


def rescaled(pixels: Any, scale: Any, offset: Any) -> Any:
    """Scales and offsets each channel."""
    return layers.Rescaling(np.array(scale).tolist(), np.array(offset).tolist())(pixels)


def resized(images: Any, size: tuple[int, ...]) -> Any:
    """Resizes in float32, since XLA's gradient of that has no other type. The next layer casts the result back."""
    return ops.image.resize(images if images.dtype == "float32" else ops.cast(images, "float32"), size)


def last_layer(backbone: keras.Model, pixels: Any, scale: Any, offset: Any) -> Any:
    """Resizes and scales the pixels as the backbone needs them, and returns its last output."""
    (entry,) = keras.tree.flatten(backbone.input)
    size = [fixed or own for fixed, own in zip(entry.shape[1:3], _enlarged(pixels), strict=True)]
    # Not a Resizing layer, which switches the layers after it to training unless the caller says otherwise.
    x = pixels if size == list(pixels.shape[1:3]) else ops.image.resize(pixels, size)
    if pixels.shape[3] == 1:
        x = layers.Concatenate()([x, x, x])
    x = rescaled(x, scale, offset)
    return keras.tree.flatten(backbone(keras.tree.pack_sequence_as(backbone.input, [x])))[-1]


def pooled(found: Any) -> Any:
    """Averages over all positions."""
    pooling = {4: layers.GlobalAveragePooling2D, 3: layers.GlobalAveragePooling1D, 2: layers.Identity}
    return pooling[len(found.shape)]()(found)


def _enlarged(pixels: Any) -> list[int]:
    sides = pixels.shape[1:3]
    return [math.ceil(side * max(1, _LEAST_SIDE / min(sides))) for side in sides]


def has_transformer(model: keras.Model) -> bool:
    """Whether the model holds a vision transformer."""
    return any(hasattr(layer, "patch_size") for layer in model._flatten_layers())


def prepare_for_fine_tuning(model: keras.Model) -> None:
    """Fixes the weights of a backbone that training would spoil, or that would not be saved."""
    freeze_batch_statistics(model)
    for weight in model.weights:
        # DINOv2 works the first out again when it is loaded, and uses the second only in its own training.
        if weight.name in ("interpolated_position_embeddings", "mask_token"):
            weight.trainable = False


def freeze_batch_statistics(model: keras.Model) -> None:
    """Small batches would spoil them."""
    for layer in model._flatten_layers():
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = False


def load(name: str) -> tuple[keras.Model, tuple[Any, Any] | None]:
    """Returns the backbone, and the scale and offset of its pixels if keras-hub knows them."""
    keras_hub = hub()
    with _explaining_failure(name):
        place = folder_of(name)
        backbone = keras_hub.models.Backbone.from_preset(place)
        converter = keras_hub.layers.ImageConverter.from_preset(place)
    return backbone, (converter.scale or 1.0, converter.offset or 0.0) if converter else None


def folder_of(name: str, needed: tuple[str, ...] = _NEEDED) -> str:
    """Downloads what Hugging Face's cache lacks of a model, and returns its folder. Other names stay as they are.

    Given the name, keras-hub would ask the hub each time, and for the latest revision.
    """
    if not name.startswith(_HUGGING_FACE):
        return name
    import huggingface_hub

    return _cached_folder(name, needed) or huggingface_hub.snapshot_download(
        name.removeprefix(_HUGGING_FACE), revision=_REVISIONS.get(name), allow_patterns=_FILES
    )


def revision(name: str) -> str | None:
    """Returns the commit of a model from Hugging Face, if it has been downloaded."""
    folder = _cached_folder(name, _NEEDED[:1]) if name.startswith(_HUGGING_FACE) else None
    return folder and os.path.basename(folder)


def _cached_folder(name: str, needed: tuple[str, ...]) -> str | None:
    """Returns a model's folder in Hugging Face's cache, if it has all these files. timm caches the weights alone."""
    import huggingface_hub

    repository, pinned = name.removeprefix(_HUGGING_FACE), _REVISIONS.get(name)
    paths = [huggingface_hub.try_to_load_from_cache(repository, file, revision=pinned) for file in needed]
    return os.path.dirname(str(paths[0])) if all(isinstance(path, str) for path in paths) else None


@contextlib.contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each hub's client has errors of its own.
        raise Unavailable(
            f"{name} could not be loaded as an image backbone: {error} Check the name, the network, and that "
            "keras-hub knows this kind of model. A folder must hold the backbone and its image converter, "
            "as `save_to_preset` writes them."
        ) from None


def _transformers_scaling(name: str) -> tuple[Any, Any]:
    """Returns the scale and offset in `preprocessor_config.json`, which keras-hub does not read for every kind of
    model.
    """
    file = "preprocessor_config.json"
    with open(os.path.join(folder_of(name, (file,)), file)) as opened:
        settings = json.load(opened)
    mean, std = np.array(settings["image_mean"]), np.array(settings["image_std"])
    return 1 / 255 / std, -mean / std


def _at_size(backbone: keras.Model, side: int) -> keras.Model:
    """Returns a vision transformer for about this side.

    Only its table of the patches' positions depends on the size.
    """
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
