"""`--init RUN`: going on from an earlier run's model, with its classes matched by name."""

import dataclasses

import keras
import numpy as np

from shardmill.errors import UsageError
from shardmill.images.shapes import Shape
from shardmill.text import abbreviate
from trainer.models import inference
from trainer.options import TrainOptions
from trainer.progress import say
from trainer.run import runs, saving

_OF_THE_MODEL = ("model", "freeze", "image_size")


def inherit_model_options(options: TrainOptions, run: runs.Run) -> TrainOptions:
    """Returns the options, with those that describe the model taken from the earlier run."""
    if not options.init:
        return options
    is_repeated = run.has(runs.RECORD) and run.record.options["init"] == options.init  # That run may be gone by now.
    earlier, unset = (run if is_repeated else runs.Run(options.init)).record.options, TrainOptions()
    for name in _OF_THE_MODEL:
        if getattr(options, name) not in (getattr(unset, name), earlier[name]):
            raise UsageError(
                f"--init takes the model of {options.init}, which had another --{name}. Leave that flag out."
            )
    inherited = {name: earlier[name] for name in _OF_THE_MODEL}
    return dataclasses.replace(options, augment=options.augment or earlier["augment"], **inherited)


class Earlier:
    """A finished run, and the parts of its model."""

    def __init__(self, folder: str, target: str) -> None:
        self.run = runs.Run(folder)
        if self.run.record.target != target:
            raise UsageError(
                f"--init={folder} learnt the target {self.run.record.target}, and this dataset has {target}. Train "
                "without --init."
            )
        self.shape = Shape(*self.run.record.input_shape)
        self._model = saving.read_model(self.run)

    def backbone(self) -> keras.Model:
        """Returns the frozen backbone of a run that has one."""
        return self._model.get_layer(inference.BACKBONE)

    def network(self, labels: list[str]) -> keras.Model:
        """Returns its network for these labels. A known class keeps its weights, and a new one gets their mean."""
        record = self.run.record
        trained = inference.trained_part(self._model, record.is_frozen, record.recipe["augment"] == "flip")
        if labels == record.labels:
            return trained
        added, gone = (
            [name for name in ours if name not in theirs]
            for ours, theirs in ((labels, set(record.labels)), (record.labels, set(labels)))
        )
        say(
            f"New classes: {abbreviate(added) or 'none'}. Lost, as this dataset lacks them: "
            f"{abbreviate(gone) or 'none'}."
        )
        last = _last_dense(trained)
        if last is None or last.units != len(record.labels):
            raise UsageError(
                f"The model of {self.run.folder} cannot take other classes: that needs a Sequential or Functional "
                "model that ends in a Dense layer. Train without --init."
            )
        new = keras.layers.Dense.from_config(last.get_config() | {"units": len(labels), "bias_initializer": "zeros"})
        network = keras.models.clone_model(
            trained, clone_function=lambda layer: new if layer is last else layer, recursive=True
        )
        ids = {label: number for number, label in enumerate(record.labels)}
        columns = [ids.get(label, -1) for label in labels]
        with_means = (np.concatenate([old, old.mean(axis=-1, keepdims=True)], axis=-1) for old in last.get_weights())
        new.set_weights([weights[..., columns] for weights in with_means])
        return network


def _last_dense(model: keras.Model) -> keras.layers.Dense | None:
    last = [layer for layer in model.layers if layer.weights][-1]
    if isinstance(last, keras.Model) and getattr(last, "inputs", None):  # A subclassed model has no inputs to follow.
        return _last_dense(last)
    return last if isinstance(last, keras.layers.Dense) else None
