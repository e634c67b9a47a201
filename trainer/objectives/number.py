"""Regression: one output in the number's own units, the Huber loss and the mean absolute error."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from shardmill.targets import number
from shardmill.text import number_text
from trainer.objectives.base import WholeImage
from trainer.objectives.head import Array, Calibration, Sampler
from trainer.objectives.scoring import ONE_ANSWER, LabelIssue, Metrics, Predicted
from trainer.statistics import intervals

_HUBER_DELTA = 0.5  # In standard deviations, as are the errors from which an audit disagrees.
_DISPUTED, _STRONGLY_DISPUTED = 1, 2
_POINTS_SHOWN = 500


class NumberMetrics(Metrics):
    """The baseline always answers the mean of the training data. `r2` is None if all the true numbers are equal."""

    root_mean_squared_error: float
    r2: float | None
    baseline_mean_absolute_error: float
    first_true: list[float]
    first_predicted: list[float]

    def headline(self) -> list[str]:
        r2 = "" if self.r2 is None else f", and R² is {self.r2:.3f}"
        return [
            f"Always answering the mean would give {number_text(self.baseline_mean_absolute_error)}.",
            f"The root mean squared error is {number_text(self.root_mean_squared_error)}{r2}.",
        ]


@dataclasses.dataclass(frozen=True)
class Regression(WholeImage):
    """The network learns the number in standard deviations from its mean, and its last layer scales that back."""

    mean: float = 0
    std: float = 1

    metric = training_metric = "mean_absolute_error"
    direction = -1
    further_metrics = ("root_mean_squared_error", "r2")
    template = "number.html"
    output_name, output_meaning = "number", "the number"

    @property
    def outputs(self) -> int:
        return 1

    def problem(self, balance: bool) -> str | None:
        return "has a number for each image, and no classes to balance. Leave out --balance" if balance else None

    def targets(self, labels: pa.ChunkedArray) -> Array:
        return labels.cast(pa.float64()).to_numpy().astype(np.float32)

    def fitted_to(self, labels: pa.ChunkedArray, annotation_counts: Sequence[str] = ()) -> Self:
        """A value that is far from all others is left out, since it would shrink their differences to nothing."""
        values = self.targets(labels).astype(float)
        low, high = number.usual_range(values)
        values = values[(low <= values) & (values <= high)]
        return dataclasses.replace(self, mean=float(values.mean()), std=float(values.std()) or 1)

    def head(self, outputs: int, **dense_settings: Any) -> list[Any]:
        from keras import layers

        return [layers.Dense(1, dtype="float32", **dense_settings), *self.unit_layers()]

    def missing_activation(self, outputs: Any) -> str | None:
        if hasattr(outputs, "_keras_logits"):  # Keras's sigmoid and softmax leave this mark.
            raise ValueError("It ends in a sigmoid or a softmax. End it in Dense(1), with no activation")
        return None

    def unit_layers(self) -> list[Any]:
        from keras import layers

        return [layers.Rescaling(self.std, self.mean, dtype="float32")]

    def as_outputs(self, targets: Any, count: int) -> Any:
        from keras import ops

        return ops.reshape(targets, (-1, 1))

    def loss(self, targets: Any, outputs: Any, smoothing: float, class_weights: Array) -> Any:
        from keras import ops

        error = self.training_scores(targets, outputs) / self.std
        squared_part = ops.minimum(error, _HUBER_DELTA)
        return squared_part**2 / (2 * _HUBER_DELTA) + error - squared_part

    def training_scores(self, targets: Any, outputs: Any) -> Any:
        from keras import ops

        return ops.abs(ops.reshape(targets, (-1,)) - ops.reshape(outputs, (-1,)))

    def calibrate(self, sample: Sampler) -> Calibration:
        return Calibration(training_mean=self.mean)

    def answers(self, outputs: Array) -> Array:
        return outputs[:, 0]

    def record_scores(self, targets: Array, answers: Array) -> Array:
        return np.abs(targets.astype(float) - answers)

    def errors(self, targets: Array, answers: Array) -> Array:
        return self.record_scores(targets, answers)

    def value(self, targets: Array, answers: Array) -> float:
        return float(self.errors(targets, answers).mean())

    def class_values(self, targets: Array, answers: Array) -> dict[int, float]:
        return {}

    def value_of_classes(self, ids: Collection[int], targets: Array, answers: Array) -> float:
        return self.value(targets, answers)

    def is_informative(self, targets: Array, answers: Array) -> bool:
        return bool(np.ptp(targets))

    def interval(self, targets: Array, answers: Array, clusters: Array) -> list[float] | None:
        estimate = intervals.mean(self.errors(targets, answers), clusters)
        return estimate.interval() if estimate else None

    def metrics(self, predicted: Predicted) -> NumberMetrics:
        true, answers = predicted.targets.astype(float), predicted.answers
        squared = float(np.mean((true - answers) ** 2))
        return NumberMetrics(
            root_mean_squared_error=squared**0.5,
            r2=1 - squared / float(true.var()) if np.ptp(true) else None,
            baseline_mean_absolute_error=float(np.abs(true - self.calibration.training_mean).mean()),
            first_true=true[:_POINTS_SHOWN].tolist(),
            first_predicted=answers[:_POINTS_SHOWN].tolist(),
        )

    def failure(self, targets: Array, answers: Array) -> str | None:
        true = targets.astype(float)
        if not self.is_informative(targets, answers):
            return None
        if not np.ptp(answers):
            return ONE_ANSWER
        # One wild value can make the mean so poor an answer that any model beats it.
        baseline = min(np.abs(true - one).mean() for one in (self.calibration.training_mean, np.median(true)))
        if self.value(targets, answers) >= 0.98 * baseline:
            return f"The model does no better than always answering one number, whose error is {number_text(baseline)}."
        return None

    def prediction_columns(self, outputs: Array) -> dict[str, pa.Array]:
        return {"predicted": pa.array(outputs[:, 0])}

    def stored_answers(self, column: Callable[[str], pa.ChunkedArray]) -> Array:
        return column("predicted").to_numpy()

    def describe(self, answer: Array) -> str:
        return number_text(float(answer))

    def dispute(self, target: Array, outputs: Array) -> LabelIssue:
        error = float(outputs[0]) - float(target)
        doubt = abs(error) / self.std
        new_label = f"{outputs[0]:.6g}" if doubt > _DISPUTED else ""
        return LabelIssue(doubt, new_label, doubt > _STRONGLY_DISPUTED, {"error": float(f"{error:.4g}")}, "")

    def scale(self, outputs: Array) -> float:
        return max(float(outputs.std()), 0.01 * float(np.abs(outputs).max())) or 1.0

    def format(self, value: float | None) -> str:
        return "-" if value is None else number_text(value)
