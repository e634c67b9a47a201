"""Runs a trained model on any machine."""

import math
from collections.abc import Sequence
from typing import Any

import keras

_BATCH_VALUES = 2_500_000


def batch_size(input_shape: Sequence[int], most: int = 256) -> int:
    """Returns how many inputs of this shape to predict at once."""
    return max(1, min(most, _BATCH_VALUES // math.prod(input_shape)))


def predict_batch(model: keras.Model, images: Any) -> Any:
    """Returns a model's outputs. Keras would use XLA wherever there is a GPU, and XLA cannot compile every layer."""
    model.jit_compile = False
    return model.predict_on_batch(images)


def in_float32(model: keras.Model) -> keras.Model:
    """Returns a copy without mixed precision, so that plain Keras loads it and runs it fast on any machine."""

    def converted(config: object) -> object:
        if isinstance(config, dict):
            if config.get("class_name") == "DTypePolicy":
                return "float32"
            return {key: converted(value) for key, value in config.items()}
        return type(config)(map(converted, config)) if isinstance(config, list | tuple) else config

    if all(layer.compute_dtype == "float32" for layer in model.layers):
        return model
    plain = type(model).from_config(converted(model.get_config()))
    plain.set_weights(model.get_weights())
    return plain
