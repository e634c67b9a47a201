"""The training loop. It needs only Keras and NumPy batches, so it runs on any backend."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from shardmill.errors import ShardmillError
from trainer.models.recipe import Images, Recipe, Shape
from trainer.run.history import Report
from trainer.training.augment import augmented

Batch = tuple[Images, NDArray[np.int64]]


def train(
    model: keras.Model,
    recipe: Recipe,
    batches: Iterator[Batch],
    step: int = 0,
    as_input: Callable[[Iterator[Batch], Shape], Any] = lambda batches, shape: batches,
) -> Iterator[Report]:
    """Trains from `step` to the end. The model's state is whole whenever a report is given.

    `as_input` lets a backend wrap the augmented batches in its own kind of input.
    """
    while step < recipe.steps:
        steps = range(step, min(recipe.steps, step + recipe.steps_per_report))
        feed = _Feed(batches, recipe)
        began = time.perf_counter()
        inputs = as_input(feed.of(steps), recipe.task.shape)
        history = model.fit(inputs, steps_per_epoch=len(steps), shuffle=False, verbose=0).history
        loss, step = history["loss"][0], steps.stop
        if not math.isfinite(loss) or not all(np.isfinite(weight).all() for weight in model.get_weights()):
            raise ShardmillError(
                f"The loss or a weight became NaN or infinite by step {step:,}, so training stopped. The learning "
                f"rate of {recipe.learning_rate:g} is probably too high: try a tenth of it with --learning_rate, "
                "in a new --run."
            )
        seconds = time.perf_counter() - began
        yield Report(step, loss, history["accuracy"][0], len(steps) * recipe.batch_size, seconds, feed.seconds)


class _Feed:
    def __init__(self, batches: Iterator[Batch], recipe: Recipe) -> None:
        self._batches, self._recipe = batches, recipe
        self.seconds = 0.0

    def of(self, steps: range) -> Iterator[Batch]:
        recipe = self._recipe
        for step in steps:
            began = time.perf_counter()
            images, labels = next(self._batches)
            images = augmented(images, recipe.augment, recipe.shift, recipe.cutout, recipe.options.seed, step)
            self.seconds += time.perf_counter() - began
            yield images, labels
