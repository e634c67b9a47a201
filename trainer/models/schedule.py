"""The learning rate's schedule, which most models share."""

from typing import Any

import keras
from keras import ops

from trainer.models.recipe import Recipe


class WarmupLinearDecay(keras.optimizers.schedules.LearningRateSchedule):
    """Rises to the recipe's learning rate, then falls in a straight line to zero."""

    def __init__(self, recipe: Recipe, warmup_share: float) -> None:
        self.peak, self._steps = recipe.learning_rate, recipe.steps
        self._rising = max(1.0, warmup_share * recipe.steps)

    def __call__(self, step: Any) -> Any:
        step = ops.cast(step, "float32")
        return self.peak * ops.minimum(
            (step + 1) / self._rising, (self._steps - step) / (self._steps - self._rising + 1)
        )
