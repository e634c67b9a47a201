"""Turns a trained network into the model that a run saves, and takes a saved model apart again."""

import functools
from typing import Any

import keras
from keras import layers, ops

from trainer.models.recipe import Recipe

BACKBONE, HEAD = "frozen_backbone", "head"  # The two layers of a model that was trained with a frozen backbone.
_UNCALIBRATED = "uncalibrated"
_LEAST, _NEVER = 1e-30, -10_000.0  # A probability that still has a logarithm, and a logit that gives exactly 0.


def for_prediction(network: keras.Model, recipe: Recipe, temperature: float = 1.0) -> keras.Model:
    """Divides the logits by the temperature, and never predicts a class that the network has not learnt."""
    inputs, probabilities = network.inputs[0], network.outputs[0]
    if (
        recipe.augment == "flip" and not recipe.task.objective.is_dense
    ):  # It is right more often when it is asked about both mirror images.
        network = keras.Model(inputs, probabilities)  # This one has no optimizer to save.
        inputs = keras.Input(inputs.shape[1:])
        probabilities = layers.Average(dtype="float32")([network(inputs), network(ops.flip(inputs, axis=2))])
    if recipe.task.objective.has_softmax and (temperature != 1 or recipe.task.absent):
        offsets = [0.0] * recipe.task.classes
        for number in recipe.task.absent:
            offsets[number] = _NEVER
        probabilities = layers.Identity(dtype="float32", name=_UNCALIBRATED)(probabilities)
        scaled = layers.Rescaling(1 / temperature, offsets, dtype="float32", name="calibration")
        probabilities = layers.Softmax(dtype="float32", name="calibrated")(
            scaled(ops.log(ops.maximum(probabilities, _LEAST)))
        )
    return keras.Model(inputs, probabilities, name=HEAD if recipe.options.is_frozen else None)


def predict_batch(model: keras.Model, images: Any) -> Any:
    """Returns a model's outputs. Keras would use XLA wherever there is a GPU, and XLA cannot compile every layer."""
    model.jit_compile = False
    return model.predict_on_batch(images)


def whole(backbone: keras.Model, head: keras.Model) -> keras.Model:
    """Joins a frozen backbone and its head into one model."""
    pixels = keras.Input(backbone.input_shape[1:])
    return keras.Model(pixels, head(backbone(pixels)))


def unfrozen(backbone: keras.Model, head: keras.Model) -> keras.Model:
    """Joins a backbone and a trained head, so that both learn."""
    if len(head.output_shape) > 2:
        return whole(backbone, keras.Model(head.inputs[0], head.outputs[0], name=HEAD))
    pixels = keras.Input(backbone.input_shape[1:])
    # Layer by layer, so that the last Dense layer can be found, as in any other network.
    return keras.Model(pixels, functools.reduce(lambda x, layer: layer(x), head.layers[1:], backbone(pixels)))


def trained_part(model: keras.Model, is_frozen: bool, is_flipped: bool) -> keras.Model:
    """Returns the network that `for_prediction` was given."""
    model = model.get_layer(HEAD) if is_frozen else model
    if is_flipped:
        return next(layer for layer in model.layers if isinstance(layer, keras.Model))
    ends = [layer.input for layer in model.layers if layer.name == _UNCALIBRATED] or model.outputs
    return keras.Model(model.inputs[0], ends[0])


def with_features(model: keras.Model, is_frozen: bool, is_flipped: bool) -> keras.Model | None:
    """Returns a saved model with a second output: what its backbone gives, or else what its last Dense layer takes.

    None if that layer lies inside a user's own model, or if the model answers for each place in the picture.
    """
    pixels = keras.Input(model.input_shape[1:])
    if len(model.output_shape) > 2:
        return None
    if is_frozen:
        features = model.get_layer(BACKBONE)(pixels)
        return keras.Model(pixels, [model.get_layer(HEAD)(features), features])
    network = trained_part(model, False, True) if is_flipped else model
    last = [layer for layer in network.layers if layer.weights][-1]
    if not isinstance(last, layers.Dense):
        return None
    both = keras.Model(network.inputs[0], [network.outputs[0], last.input])
    if not is_flipped:
        return both
    outputs, features = both(pixels)
    outputs = layers.Average()([outputs, network(ops.flip(pixels, axis=2))])
    average = next(layer for layer in model.layers if isinstance(layer, layers.Average))
    if average is not model.layers[-1]:  # The calibration follows.
        outputs = keras.Model(average.output, model.outputs[0])(outputs)
    return keras.Model(pixels, [outputs, features])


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
