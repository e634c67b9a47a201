"""The models. A new one is a module here with `recipe`, `network` and `compile`, and a line below."""

from typing import Protocol

import keras

from trainer.models import default, pretrained, tutorial
from trainer.models.recipe import Images, Recipe, Task
from trainer.options import TrainOptions

_LEAST, _NEVER = 1e-30, -1000.0  # A probability that still has a logarithm, and a logit that gives exactly 0.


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
    """The network as it is saved. It never predicts a class that it has not learnt."""
    task = recipe.task
    if recipe.augment != "flip" and not task.absent:
        return network
    pixels = keras.Input(tuple(task.shape))
    probabilities = network(pixels)
    if recipe.augment == "flip":  # It is right more often when it is asked about both mirror images.
        probabilities = keras.layers.Average()([probabilities, network(keras.ops.flip(pixels, axis=2))])
    if task.absent:
        offsets = [_NEVER * (number in task.absent) for number in range(task.classes)]
        logits = keras.layers.Rescaling(1.0, offsets)(keras.ops.log(keras.ops.maximum(probabilities, _LEAST)))
        probabilities = keras.layers.Softmax()(logits)
    return keras.Model(pixels, probabilities)
