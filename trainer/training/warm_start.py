"""`--init RUN`: going on from an earlier run's model, with its classes matched by name."""

import dataclasses

import keras
import numpy as np

from shardmill.errors import UsageError
from shardmill.text import abbreviate
from trainer import models
from trainer.models.recipe import Recipe
from trainer.options import TrainOptions
from trainer.progress import say
from trainer.run import runs, saving


def resolved_options(options: TrainOptions, run: runs.Run, family: models.WholeImageModels) -> TrainOptions:
    """Returns the options as the run records them. With --init, those that describe the model are the earlier run's."""
    if not options.init:
        return family.resolved(options)
    is_repeated = run.has(runs.RECORD) and run.record.options["init"] == options.init  # That run may be gone by now.
    earlier = (run if is_repeated else runs.Run(options.init)).record.train_options
    differs = {
        "model": options.model != "default" and options.backbone != earlier.backbone,
        "image_size": options.image_size not in (None, earlier.image_size),
        "freeze": options.freeze and not earlier.is_frozen,
    }
    for name in filter(differs.get, differs):
        raise UsageError(f"--init takes the model of {options.init}, which had another --{name}. Leave that flag out.")
    is_unfrozen = options.freeze is False and earlier.is_frozen
    return dataclasses.replace(
        options,
        model=earlier.backbone if is_unfrozen else earlier.model,
        freeze=False if is_unfrozen else earlier.freeze,
        image_size=earlier.image_size,
        augment=options.augment or earlier.augment,
    )


class InitRun:
    """A finished run, and the parts of its model."""

    def __init__(self, folder: str, target: str) -> None:
        self.run = runs.Run(folder)
        if self.run.record.target != target:
            raise UsageError(
                f"--init={folder} learnt the target {self.run.record.target}, and this dataset has {target}. Train "
                "without --init."
            )
        self.saved = saving.read_model(self.run)

    def continued(self, recipe: Recipe) -> Recipe:
        """Returns the recipe with what follows from this run's network: its input, and what its outputs mean."""
        record = self.run.record
        kept = {name: record.recipe[name] for name in ("keeps_loss", "activation")}
        return dataclasses.replace(recipe, task=recipe.task._replace(shape=record.shape), **kept)

    def network(self, labels: list[str]) -> keras.Model:
        """Returns its network for these labels. A known class keeps its weights, and a new one gets their mean."""
        record, trained = self.run.record, self.saved.network()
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
        last = self.saved.class_layer(trained)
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
