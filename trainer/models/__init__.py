"""The models. A new one is a module here with `recipe`, `network` and `compile`, and a line below."""

import os
from typing import Any, Protocol

import keras

from shardmill.errors import UsageError, suggestion
from trainer.models import backbones, default, dense, frozen, own, photo, pretrained, tutorial
from trainer.models.recipe import Recipe, Task
from trainer.options import TrainOptions


class Architecture(Protocol):
    """What the module of a model offers."""

    def recipe(self, task: Task, options: TrainOptions) -> Recipe:
        """Returns the length, batch size and learning rate that suit the task. It may choose another shape of input."""

    def network(self, recipe: Recipe, sample: Any) -> keras.Model:
        """Returns the network, from pixels of 0 to 255 or a frozen backbone's features.

        `sample` is some of the train split's inputs.
        """

    def compile(self, model: keras.Model, recipe: Recipe, jit: bool) -> None:
        """Gives the network its optimizer and loss."""


BUILT_IN: dict[str, Architecture] = {
    "default": default,
    "photo": photo,
    "tutorial": tutorial,
}


def chosen(options: TrainOptions, is_dense: bool = False) -> Architecture:
    """Returns the design that the options ask for. A mistyped name is refused before anything is downloaded."""
    name = options.model
    architecture = BUILT_IN.get(name) or (own if own.is_named(name) else None)
    if is_dense and architecture not in (None, photo):
        raise UsageError(
            f"--model={name} gives one answer for each image, and cannot learn boxes or masks. Leave --model out, or "
            "give a pretrained backbone such as hf://timm/resnet18.a1_in1k."
        )
    if architecture and options.freeze and architecture is not photo:
        raise UsageError(f"--freeze needs a pretrained backbone, and --model={name} is none. Try --model=photo.")
    if architecture:
        return dense if is_dense else architecture
    is_place = "://" in name or os.path.isdir(name) or options.init
    if not is_place and (suggestion(name, BUILT_IN) or name not in backbones.hub().models.Backbone.presets):
        raise UsageError(
            f"--model={name} is not {', '.join(BUILT_IN)}, a .keras file, package.module:function, a folder, a "
            f"keras-hub preset or an address such as hf://timm/resnet18.a1_in1k.{suggestion(name, BUILT_IN)}"
        )
    return dense if is_dense else frozen if options.freeze else pretrained


def frozen_backbone(recipe: Recipe) -> keras.Model:
    """Returns the model from pixels to the features that a head learns from."""
    return (dense if recipe.task.objective.is_dense else frozen).backbone(recipe)


def import_layers(name: str) -> None:
    """Imports what Keras needs in order to load a saved model of this --model."""
    if own.is_named(name):
        own.import_layers(name)
    elif name not in ("default", "tutorial"):
        backbones.hub()
