"""The loop's steps on JAX, on one device."""

from typing import Any

import jax
import keras
import numpy as np
from numpy.typing import NDArray

from trainer.models.recipe import Recipe
from trainer.training import augment, loop
from trainer.training.feeding import Chunk


class JaxSteps:
    """One compiled loop serves any number of steps."""

    def __init__(self, model: keras.Model, recipe: Recipe) -> None:
        self._model, self._recipe = model, recipe
        self._is_built = False
        self._many_steps = jax.jit(self._steps)

    def train(self, chunk: Chunk, augmentations: NDArray[np.float32]) -> None:
        """Takes a step for each of the chunk's rows."""
        model = self._model
        if not self._is_built:
            loop.build(model, self._recipe, chunk)
            self._is_built = True
        groups = (
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )
        state = tuple([variable.value for variable in group] for group in groups)
        rows, augmentations = (
            np.resize(array, (loop.MOST_STEPS_PER_CALL, *array.shape[1:])) for array in (chunk.rows, augmentations)
        )
        state = self._many_steps(state, chunk.inputs, chunk.labels, rows, augmentations, len(chunk.rows))
        for variables, values in zip(groups, state, strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)

    def predict(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        """The probabilities for one batch."""
        return self._model.predict_on_batch(inputs)

    def _steps(self, state: Any, inputs: Any, labels: Any, rows: Any, augmentations: Any, count: Any) -> Any:
        def step(number: Any, state: Any) -> Any:
            batch = inputs[rows[number]].astype("float32"), labels[rows[number]]
            _, state = self._model.train_step(state, augment.augmented(*batch, augmentations[number], self._recipe))
            return tuple(map(list, state))

        return jax.lax.fori_loop(0, count, step, state)
