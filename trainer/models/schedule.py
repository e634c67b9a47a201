"""The loss and the schedule that the default and the pretrained models share."""

from typing import Any

import keras
from keras import ops

from trainer.models.recipe import Recipe


def compile_smoothed(model: keras.Model, optimizer: keras.optimizers.Optimizer, smoothing: float, jit: bool) -> None:
    """Compiles with a cross-entropy that has label smoothing and takes label ids."""

    def loss(labels: Any, probabilities: Any) -> Any:
        targets = ops.one_hot(ops.cast(ops.reshape(labels, (-1,)), "int32"), probabilities.shape[-1])
        return keras.losses.categorical_crossentropy(targets, probabilities, label_smoothing=smoothing)

    model.compile(optimizer, loss, metrics=[keras.metrics.SparseCategoricalAccuracy("accuracy")], jit_compile=jit)


class Triangle(keras.optimizers.schedules.LearningRateSchedule):
    """Rises to the recipe's learning rate, then falls in a straight line to zero."""

    def __init__(self, recipe: Recipe, rising_share: float) -> None:
        self._peak, self._steps = recipe.learning_rate, recipe.steps
        self._rising = max(1.0, rising_share * recipe.steps)

    def __call__(self, step: Any) -> Any:
        step = ops.cast(step, "float32")
        return self._peak * ops.minimum(
            (step + 1) / self._rising, (self._steps - step) / (self._steps - self._rising + 1)
        )
