"""The loop's steps on TensorFlow, on one device or mirrored on several."""

import math
import re
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from trainer.models.recipe import Recipe
from trainer.progress import say
from trainer.training import augment, loop
from trainer.training.feeding import Chunk


def predictor(model: keras.Model) -> Callable[[NDArray[Any]], NDArray[np.float32]]:
    """Returns a function from one batch to its probabilities."""
    traced = tf.function(lambda inputs: model(tf.cast(inputs, tf.float32), training=False), autograph=False)
    return lambda inputs: traced(inputs).numpy()


class TfSteps:
    """Each device takes an equal share of the batch. If it does not divide, copies that count for nothing fill it.

    Outside XLA, an operation with no GPU kernel runs on the host, and its whole input is copied there. That is so for
    `gather` on uint8, and for arithmetic on int32. A test walks the graph for such operations.
    """

    def __init__(self, model: keras.Model, recipe: Recipe, strategy: tf.distribute.Strategy) -> None:
        self._model, self._recipe, self._strategy = model, recipe, strategy
        self.many_steps: Any = None
        self._predict, self._batch = predictor(model), tf.function(self._one_batch, jit_compile=True, autograph=False)

    def train(self, chunk: Chunk, augmentations: NDArray[np.float32]) -> None:
        """Takes a step for each of the chunk's rows."""
        arguments = chunk.inputs, chunk.labels, tf.constant(chunk.rows, tf.int64), tf.constant(augmentations)
        if self.many_steps is not None:
            self.many_steps(*arguments)
            return
        with self._strategy.scope():
            loop.build(self._model, self._recipe, chunk)
        try:
            self._trace(arguments)(*arguments)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            # XLA compiles before the first step, so no weight has changed.
            if not (self._model.jit_compile and re.search("XLA|tf2xla", error.message)):
                raise
            operation = re.search(r"No registered '(\w+)' OpKernel", error.message)
            say(f"Warning: XLA cannot compile {operation[1] if operation else 'this model'}, so it trains without XLA.")
            self._model.jit_compile = False
            self._trace(arguments)(*arguments)

    def _trace(self, arguments: tuple[Any, ...]) -> Any:
        self._step = tf.function(self._one_step, jit_compile=self._model.jit_compile or None, autograph=False)
        specs = [tf.TensorSpec([None, *array.shape[1:]], array.dtype) for array in arguments]
        self.many_steps = tf.function(self._steps, specs, autograph=False).get_concrete_function()
        return self.many_steps

    def predict(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        """Returns the outputs for one batch."""
        return self._predict(inputs)

    def _steps(self, inputs: tf.Tensor, labels: tf.Tensor, rows: tf.Tensor, augmentations: tf.Tensor) -> None:
        def step(number: tf.Tensor) -> list[tf.Tensor]:
            self._step(*self._batch(inputs, labels, rows[number], augmentations[number]))
            return [number + 1]

        tf.while_loop(lambda number: number < tf.shape(rows)[0], step, [0], parallel_iterations=1)

    def _one_batch(self, inputs: tf.Tensor, labels: tf.Tensor, rows: tf.Tensor, augmentations: tf.Tensor) -> Any:
        targets = tf.gather(labels, rows)
        if labels.dtype == tf.uint8:  # Outside XLA, gathering from bytes would run on the host.
            targets = tf.cast(targets, tf.float32)
        return augment.augmented(tf.cast(tf.gather(inputs, rows), tf.float32), targets, augmentations, self._recipe)

    def _one_step(self, *batch: tf.Tensor) -> None:
        self._strategy.run(self._on_replica, batch)

    def _on_replica(self, inputs: tf.Tensor, labels: tf.Tensor) -> None:
        size, replicas, weights = self._recipe.batch_size, self._strategy.num_replicas_in_sync, None
        if replicas > 1:
            share = math.ceil(size / replicas)
            replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
            places = tf.range(share, dtype=tf.int64) + share * replica
            weights = tf.cast(places < size, tf.float32) * share * replicas / size
            inputs, labels = tf.gather(inputs, places % size), tf.gather(labels, places % size)
        self._model.train_step((inputs, labels, weights))
