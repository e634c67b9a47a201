"""Runs a trained model on any machine."""

from typing import Any

import keras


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
