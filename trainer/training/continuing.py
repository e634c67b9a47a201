"""`--init RUN`: going on from an earlier run's model, with its classes matched by name."""

import dataclasses

import keras

from shardmill.errors import UsageError
from shardmill.images.shapes import Shape
from trainer.models import finishing
from trainer.options import TrainOptions
from trainer.run import runs, saving

_OF_THE_MODEL = ("model", "freeze", "image_size")


def with_its_model(options: TrainOptions) -> TrainOptions:
    """The options, with those that describe the model taken from the earlier run."""
    if not options.init:
        return options
    earlier, unset = runs.Run(options.init).record.options, TrainOptions()
    for name in _OF_THE_MODEL:
        if getattr(options, name) not in (getattr(unset, name), earlier[name]):
            raise UsageError(
                f"--init takes the model of {options.init}, which had another --{name}. Leave that flag out."
            )
    inherited = {name: earlier[name] for name in _OF_THE_MODEL}
    return dataclasses.replace(options, augment=options.augment or earlier["augment"], **inherited)


class Earlier:
    """A finished run, and the parts of its model."""

    def __init__(self, folder: str) -> None:
        self.run = runs.Run(folder)
        self.shape = Shape(*self.run.record.input_shape)
        self._model = saving.read_model(self.run)

    def backbone(self) -> keras.Model:
        """Of a run with a frozen backbone."""
        return self._model.get_layer(finishing.BACKBONE)

    def network(self, labels: list[str]) -> keras.Model:
        """Its network for these labels. A known class keeps its weights, and a new one gets their mean."""
        record = self.run.record
        trained = finishing.trained_part(self._model, record.is_frozen, record.recipe["augment"] == "flip")
        body, last = self._up_to_last_layer(trained)
        kernel, *bias = last.get_weights()
        new = keras.layers.Dense(
            len(labels), "softmax", use_bias=bool(bias), kernel_initializer="zeros", dtype="float32", name=last.name
        )
        network = keras.Model(body.inputs[0], new(body.outputs[0]))
        weights = new.get_weights()
        ids = {label: number for number, label in enumerate(record.labels)}
        for number, label in enumerate(labels):
            for ours, theirs in zip(weights, [kernel, *bias], strict=True):
                ours[..., number] = theirs[..., ids[label]] if label in ids else theirs.mean(axis=-1)
        new.set_weights(weights)
        return network

    def _up_to_last_layer(self, model: keras.Model) -> tuple[keras.Model, keras.layers.Dense]:
        last = [layer for layer in model.layers if layer.weights][-1]
        if isinstance(last, keras.Model) and getattr(last, "inputs", None):  # A user's own model lies inside ours.
            return self._up_to_last_layer(last)
        if not (isinstance(last, keras.layers.Dense) and last.units == len(self.run.record.labels)):
            raise UsageError(
                f"--init needs a model that ends in a Dense layer, and that of {self.run.folder} does not."
            )
        if isinstance(model, keras.Sequential):
            return keras.Sequential(
                [keras.Input(model.input_shape[1:]), *model.layers[: model.layers.index(last)]]
            ), last
        return keras.Model(model.inputs[0], last.input), last
