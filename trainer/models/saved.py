"""The forms in which a run saves its model. Each puts a trained network together, and takes it apart again."""

from typing import Any, Self

import keras
from keras import layers, ops

from trainer.models.recipe import Recipe
from trainer.objectives.dense import CLASS_LAYER

BACKBONE, HEAD = "frozen_backbone", "head"  # The two layers of a model that has a head of its own.
_ACTIVATION, _UNCALIBRATED = "added_activation", "uncalibrated"  # Either may be the first layer after the network.
_LEAST, _NEVER = 1e-30, -10_000.0  # A probability that still has a logarithm, and a logit that gives exactly 0.


class EndToEnd:
    """One network from pixels to outputs, followed by its calibration."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model

    @classmethod
    def of(cls, network: keras.Model, recipe: Recipe, temperature: float, backbone: keras.Model | None) -> Self:
        """Takes what was trained, and the frozen backbone whose features it took, if there was one."""
        model = cls.for_prediction(network, recipe, temperature)
        return cls(model if backbone is None else joined(backbone, model))

    @classmethod
    def for_prediction(cls, network: keras.Model, recipe: Recipe, temperature: float = 1.0) -> keras.Model:
        """Divides the logits by the temperature, and never predicts a class that the network has not learnt."""
        inputs, outputs = network.inputs[0], network.outputs[0]
        if recipe.activation:
            outputs = layers.Activation(recipe.activation, dtype="float32", name=_ACTIVATION)(outputs)
        inputs, outputs = cls._asked(inputs, outputs)
        absent = recipe.task.absent if recipe.steps else []
        if recipe.task.objective.has_softmax and (temperature != 1 or absent):
            offsets = [0.0] * recipe.task.classes
            for number in absent:
                offsets[number] = _NEVER
            outputs = layers.Identity(dtype="float32", name=_UNCALIBRATED)(outputs)
            scaled = layers.Rescaling(1 / temperature, offsets, dtype="float32", name="calibration")
            outputs = layers.Softmax(dtype="float32", name="calibrated")(scaled(ops.log(ops.maximum(outputs, _LEAST))))
        return keras.Model(inputs, outputs)

    @staticmethod
    def _asked(inputs: Any, outputs: Any) -> tuple[Any, Any]:
        return inputs, outputs

    def network(self) -> keras.Model:
        """Returns the part that a later run goes on from. Where there is a head of its own, that is the head."""
        return _without_additions(self.model)

    def fine_tuning(self, network: keras.Model) -> keras.Model:
        """Takes what `network` gave, and returns the model in which all of the weights learn."""
        return network

    def class_layer(self, network: keras.Model) -> layers.Dense | None:
        """Returns the layer of a network that has an output for each class, if it can be found."""
        last = [layer for layer in network.layers if layer.weights][-1]
        if isinstance(last, keras.Model) and getattr(last, "inputs", None):  # A subclassed model has none to follow.
            return self.class_layer(last)
        return last if isinstance(last, layers.Dense) else None

    def with_features(self) -> keras.Model | None:
        """Returns the model with a second output, which is a vector that describes the image.

        None if that lies inside a user's own model, or if the model answers for each place in the image.
        """
        return _with_last_input(self.model)


class Mirrored(EndToEnd):
    """A network that has learnt from flips is right more often when it is asked about both mirror images."""

    @staticmethod
    def _asked(inputs: Any, outputs: Any) -> tuple[Any, Any]:
        network, pixels = keras.Model(inputs, outputs), keras.Input(inputs.shape[1:])
        return pixels, layers.Average(dtype="float32")([network(pixels), network(ops.flip(pixels, axis=2))])

    def _inner(self) -> keras.Model:
        return next(layer for layer in self.model.layers if isinstance(layer, keras.Model))

    def network(self) -> keras.Model:
        return _without_additions(self._inner())

    def with_features(self) -> keras.Model | None:
        if not (both := _with_last_input(self._inner())):
            return None
        pixels = keras.Input(self.model.input_shape[1:])
        outputs, features = both(pixels)
        outputs = layers.Average()([outputs, self._inner()(ops.flip(pixels, axis=2))])
        average = next(layer for layer in self.model.layers if isinstance(layer, layers.Average))
        if average is not self.model.layers[-1]:  # The calibration follows.
            outputs = keras.Model(average.output, self.model.outputs[0])(outputs)
        return keras.Model(pixels, [outputs, features])


class BackboneAndHead(EndToEnd):
    """Two models, of which the first gives features and the second answers."""

    @property
    def backbone(self) -> keras.Model:
        return self.model.get_layer(BACKBONE)

    @property
    def head(self) -> keras.Model:
        return self.model.get_layer(HEAD)

    def network(self) -> keras.Model:
        return _without_additions(self.head)


class Frozen(BackboneAndHead):
    """A linear head on a backbone that has not learnt."""

    def fine_tuning(self, network: keras.Model) -> keras.Model:
        pixels = keras.Input(self.model.input_shape[1:])
        outputs = self.backbone(pixels)
        for layer in network.layers[1:]:  # Copies, so that the last Dense layer has one input, as in any other network.
            outputs = (copy := type(layer).from_config(layer.get_config()))(outputs)
            copy.set_weights(layer.get_weights())
        return keras.Model(pixels, outputs)

    def with_features(self) -> keras.Model | None:
        pixels = keras.Input(self.model.input_shape[1:])
        features = self.backbone(pixels)
        return keras.Model(pixels, [self.head(features), features])


class DenseModel(BackboneAndHead):
    """A detector or a segmenter, whose backbone may have learnt too."""

    def fine_tuning(self, network: keras.Model) -> keras.Model:
        return joined(self.backbone, network)

    def class_layer(self, network: keras.Model) -> layers.Dense | None:
        return network.get_layer(CLASS_LAYER)

    def with_features(self) -> keras.Model | None:
        return None


def joined(backbone: keras.Model, head: keras.Model) -> keras.Model:
    """Returns one model of a backbone and its head."""
    pixels = keras.Input(backbone.input_shape[1:])
    return keras.Model(pixels, keras.Model(head.inputs[0], head.outputs[0], name=HEAD)(backbone(pixels)))


def _without_additions(model: keras.Model) -> keras.Model:
    ends = [layer.input for layer in model.layers if layer.name in (_ACTIVATION, _UNCALIBRATED)] or model.outputs
    return keras.Model(model.inputs[0], ends[0])


def _with_last_input(model: keras.Model) -> keras.Model | None:
    last = [layer for layer in model.layers if layer.weights][-1]
    return keras.Model(model.inputs[0], [model.outputs[0], last.input]) if isinstance(last, layers.Dense) else None
