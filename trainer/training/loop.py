"""The training loop. It needs only Keras and NumPy, so it runs on TensorFlow and on JAX."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import keras
import numpy as np
from numpy.typing import NDArray

from shardmill.errors import ShardmillError
from trainer.models.recipe import Recipe
from trainer.run.history import LogEntry
from trainer.training import augment
from trainer.training.feeding import Chunk, LabelledArrays

MOST_STEPS_PER_CALL = 64
_CALL_SECONDS = 0.5  # Calls are about this long, so that progress shows and Ctrl-C is heard.
# Predicting costs a third of training, so this share of the images keeps the eval curve to about 3% of the time.
_CURVE_SHARE = 0.08
_CURVE_POINTS, _FEWEST_IN_SAMPLE, _MOST_IN_SAMPLE = 8, 32, 1000


class Steps(Protocol):
    """What a backend does for the loop."""

    def train(self, chunk: Chunk, augmentations: NDArray[np.float32]) -> None:
        """Takes a step for each of the chunk's rows, in one call to the device."""

    def predict(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        """Returns the probabilities for one batch."""


def curve_sample_size(recipe: Recipe) -> int:
    """Returns how many held-out images the eval curve may use."""
    size = round(recipe.steps * recipe.batch_size * _CURVE_SHARE / _CURVE_POINTS)
    return min(_MOST_IN_SAMPLE, max(_FEWEST_IN_SAMPLE, size))


def build(model: keras.Model, recipe: Recipe, chunk: Chunk) -> None:
    """Makes the variables of the optimizer and the metrics, which a compiled step cannot make."""
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    targets, outputs = keras.ops.convert_to_tensor(chunk.labels[:1]), keras.ops.ones((1, *model.outputs[0].shape[1:]))
    model.compute_loss(None, targets, outputs)
    model.compute_metrics(None, targets, outputs)
    model.reset_metrics()


def train(
    model: keras.Model,
    recipe: Recipe,
    steps: Steps,
    feed: Iterator[Chunk],
    step: int = 0,
    held_out: LabelledArrays | None = None,
    on_steps: Callable[[int], object] = lambda count: None,
) -> Iterator[LogEntry]:
    """Trains from `step` to the end. The model's state is whole whenever a report is given.

    `held_out` gives the eval curve, and steers nothing.
    """
    chunk, per_call = None, 1
    while step < recipe.steps:
        first, last = step, min(recipe.steps, step + recipe.steps_per_report)
        began, waited = time.perf_counter(), 0.0
        model.reset_metrics()
        rate = float(keras.ops.convert_to_numpy(model.optimizer.learning_rate))
        while step < last:
            asked = time.perf_counter()
            chunk = chunk if chunk and len(chunk.rows) else next(feed)
            count = min(per_call, last - step, len(chunk.rows))
            augmentations = augment.augmentations(recipe, range(step, step + count))
            called = time.perf_counter()
            steps.train(chunk._replace(rows=chunk.rows[:count]), augmentations)
            chunk, step, waited = chunk._replace(rows=chunk.rows[count:]), step + count, waited + called - asked
            per_call = max(1, min(MOST_STEPS_PER_CALL, int(_CALL_SECONDS * count / (time.perf_counter() - called))))
            on_steps(count)
        results = {name: float(value) for name, value in model.get_metrics_result().items()}
        _check_finite(model, results["loss"], recipe, step)
        figures = (
            results["loss"],
            results[recipe.task.objective.training_metric],
            (last - first) * recipe.batch_size,
            time.perf_counter() - began,
        )
        report = LogEntry(step, *figures, waited, learning_rate=rate)
        if held_out and _is_on_curve(recipe, first, last, len(held_out.labels)):
            loss, metric = measured(model, recipe, steps, held_out)
            report = report._replace(eval_loss=loss, eval_metric=metric)
        yield report


def predicted(
    predict: Callable[[Any], NDArray[np.float32]], inputs: NDArray[Any], batch_size: int
) -> NDArray[np.float32]:
    """Returns the probabilities for many inputs.

    A short last batch is filled up, as another shape would be compiled anew.
    """
    shape = (min(batch_size, len(inputs)), *inputs.shape[1:])
    starts = range(0, len(inputs), batch_size)
    return np.concatenate([predict(np.resize(inputs[at : at + batch_size], shape)) for at in starts])[: len(inputs)]


def _is_on_curve(recipe: Recipe, first: int, last: int, sample_size: int) -> bool:
    """Whether to evaluate now, so that the evaluated images stay at `_CURVE_SHARE` of those trained on."""
    steps_per_pass = sample_size / _CURVE_SHARE / recipe.batch_size
    return last == recipe.steps or last // steps_per_pass > first // steps_per_pass


def measured(model: keras.Model, recipe: Recipe, steps: Steps, data: LabelledArrays) -> tuple[float, float]:
    """Returns the loss and the training metric on some records, without learning from them."""
    outputs = predicted(steps.predict, data.inputs, recipe.batch_size)
    losses, scores = (keras.ops.convert_to_numpy(one(data.labels, outputs)) for one in (model.loss, recipe.scores))
    return float(losses.mean()), float(scores.mean(dtype=float))


def _check_finite(model: keras.Model, loss: float, recipe: Recipe, step: int) -> None:
    if not math.isfinite(loss) or not all(np.isfinite(weight).all() for weight in model.get_weights()):
        rate = getattr(model.optimizer._learning_rate, "peak", recipe.learning_rate)  # A model may scale its default.
        raise ShardmillError(
            f"The loss or a weight became NaN or infinite by step {step:,}, so training stopped. The learning "
            f"rate of {rate:g} is probably too high: try a tenth of it with --learning_rate, "
            "in a new --run."
        )
