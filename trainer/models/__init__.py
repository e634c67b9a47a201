"""The models. A new one is a module here with `recipe`, `network` and `compile`, and a line below."""

from typing import Protocol

import keras

from trainer.models import default, pretrained, tutorial
from trainer.models.recipe import Images, Recipe, Task
from trainer.options import TrainOptions


class Design(Protocol):
    """What the module of a model offers."""

    def recipe(self, task: Task, options: TrainOptions) -> Recipe:
        """The length, batch size and learning rate that suit the task."""

    def network(self, recipe: Recipe, sample: Images) -> keras.Model:
        """From pixels of 0 to 255 to class probabilities. `sample` is some of the train split."""

    def compile(self, model: keras.Model, recipe: Recipe, jit: bool) -> None:
        """Gives the network its optimizer and loss."""


BUILT_IN: dict[str, Design] = {
    "default": default,
    "tutorial": tutorial,
}


def named(name: str) -> Design:
    """The design for a value of --model."""
    if name not in BUILT_IN:
        pretrained.check_name(name, list(BUILT_IN))
    return BUILT_IN.get(name, pretrained)


def for_prediction(network: keras.Model, recipe: Recipe) -> keras.Model:
    """A network that learnt from mirror images is right more often when it is asked about both."""
    if recipe.augment != "flip":
        return network
    pixels = keras.Input(tuple(recipe.task.shape))
    both = [network(pixels), network(keras.ops.flip(pixels, axis=2))]
    return keras.Model(pixels, keras.layers.Average(dtype="float32")(both))
