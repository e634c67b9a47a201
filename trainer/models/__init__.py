"""The models. A new one is a module here with `recipe`, `network` and `compile`, and a line below."""

import dataclasses
import os
from typing import Any, Protocol

import keras

from shardmill.errors import UsageError, suggestion
from shardmill.format.manifest import Manifest
from shardmill.images import shapes
from shardmill.options import width_and_height
from trainer.models import backbones, default, dense, frozen, own, photo, pretrained, saved, tutorial
from trainer.models.recipe import Recipe, Task
from trainer.options import PHOTO_BACKBONE, TrainOptions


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


class WholeImageModels:
    """The models that give one answer for each image."""

    def resolved(self, options: TrainOptions) -> TrainOptions:
        """Returns the options as a run records them. `photo` is always frozen there."""
        model = PHOTO_BACKBONE if options.model == "photo" and options.freeze is False else options.model
        return dataclasses.replace(options, model=model, freeze=bool(options.freeze))

    def architecture(self, options: TrainOptions) -> Architecture:
        """Returns the design that the options ask for. A mistyped name is refused before anything is downloaded."""
        name = options.model
        named = BUILT_IN.get(name) or (own if own.is_named(name) else None)
        if named and options.freeze and named is not photo:
            raise UsageError(f"--freeze needs a pretrained backbone, and --model={name} is none. Try --model=photo.")
        if options.epochs == 0 and named is not own:
            raise UsageError("--epochs=0 takes in a finished model of your own. Name it, as in --model=mine.keras.")
        is_known = named or "://" in name or os.path.isdir(name) or options.init
        if not is_known and (suggestion(name, BUILT_IN) or name not in backbones.hub().models.Backbone.presets):
            raise UsageError(
                f"--model={name} is not {', '.join(BUILT_IN)}, a .keras file, package.module:function, a folder, a "
                f"keras-hub preset or an address such as hf://timm/resnet18.a1_in1k.{suggestion(name, BUILT_IN)}"
            )
        return named or (frozen if options.freeze else pretrained)

    def shape(self, manifest: Manifest, image_size: str | None) -> shapes.Shape:
        """Returns the shape of the images, from which an architecture chooses its own."""
        return shapes.for_training(manifest.shape_range, image_size)

    def backbone(self, recipe: Recipe) -> keras.Model:
        """Returns the model from pixels to the features that a head learns from."""
        return frozen.backbone(recipe)

    def saved_as(self, options: TrainOptions, augment: str) -> type[saved.EndToEnd]:
        """Returns the form in which a model that was trained in this way is saved."""
        if options.is_frozen:
            return saved.Frozen
        return saved.Mirrored if augment in ("flip", "strong") else saved.EndToEnd


class DenseModels(WholeImageModels):
    """The models that answer for each place in the image. Each is a head on a backbone."""

    def resolved(self, options: TrainOptions) -> TrainOptions:
        model = "photo" if options.model == "default" else options.model
        freeze = model != "photo" if options.freeze is None else options.freeze
        return dataclasses.replace(super().resolved(dataclasses.replace(options, model=model)), freeze=freeze)

    def architecture(self, options: TrainOptions) -> Architecture:
        if super().architecture(dataclasses.replace(options, freeze=False)) not in (photo, pretrained):
            raise UsageError(
                f"--model={options.model} gives one answer for each image, and cannot learn boxes or masks. Leave "
                "--model out, or give a pretrained backbone such as hf://timm/resnet18.a1_in1k."
            )
        return dense.FrozenBackbone() if options.is_frozen else dense.FineTuning()

    def shape(self, manifest: Manifest, image_size: str | None) -> shapes.Shape:
        """Starts from the commonest shape. One side asks for so many pixels, in the images' own proportions."""
        usual = shapes.Shape(*map(int, next(iter(manifest.shapes)).split("x")))
        width, height = width_and_height(image_size) if image_size else usual[1::-1]
        if image_size and width == height:
            return shapes.scaled(usual, width)
        return shapes.Shape(height, width, usual.channels)

    def backbone(self, recipe: Recipe) -> keras.Model:
        return dense.backbone(recipe)

    def saved_as(self, options: TrainOptions, augment: str) -> type[saved.EndToEnd]:
        return saved.DenseModel


FAMILIES = dict.fromkeys(("class", "tags", "number"), WholeImageModels()) | dict.fromkeys(
    ("boxes", "mask"), DenseModels()
)


def import_layers(name: str) -> None:
    """Imports what Keras needs in order to load a saved model of this --model."""
    if own.is_named(name):
        own.import_layers(name)
    elif name not in ("default", "tutorial"):
        backbones.hub()
