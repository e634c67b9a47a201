"""Classification: a softmax, cross-entropy and accuracy."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.text import aligned, percent, printable
from trainer.objectives.base import Array, Calibration, Metrics, Objective, Predicted, Sampler, Score
from trainer.statistics import calibration, intervals

MAX_CONFUSION_CLASSES = 1000
_FIRST_SHOWN, _WORST_SHOWN, _CLASSES_ON_PAGE = 15, 3, 30


class ClassScore(msgspec.Struct):
    """A share of nothing, such as the precision of a class that is never predicted, is None."""

    examples: int
    precision: float | None
    recall: float | None


class Confidence(msgspec.Struct):
    """How well the model's confidence foretells its accuracy."""

    is_calibrated: bool
    error: float | None
    thresholds: list[dict[str, float | None]]


class ClassMetrics(Metrics):
    """The confusion matrix has a row for each true label."""

    balanced_accuracy: float
    f1: dict[str, float | None]
    labels: list[str]
    per_class: dict[str, ClassScore]
    confusion_matrix: list[list[int]] | None
    calibration: Confidence
    first_true: list[str]
    first_predicted: list[str]

    def headline(self) -> list[str]:
        tested = sorted((row.recall or 0, label, row.examples) for label, row in self.per_class.items() if row.examples)
        worst = [f"{label} {recall:.0%} of {count:,}" for recall, label, count in tested[:_WORST_SHOWN] if recall < 1]
        widths = [max(map(len, pair)) for pair in zip(self.first_true, self.first_predicted, strict=True)]
        lines = [
            f"Balanced accuracy: {self.balanced_accuracy:.2%}"
            + (f". Worst classes: {', '.join(worst)}" if worst else ""),
            "True:      " + " ".join(map(str.ljust, self.first_true, widths)),
            "Predicted: " + " ".join(map(str.ljust, self.first_predicted, widths)),
        ]
        return list(map(printable, lines))

    def tables(self) -> list[str]:
        rows, error = self.calibration.thresholds, self.calibration.error
        heading = "Confidence" if error is None else f"Confidence (calibration error {error:.3f})"
        table = [
            ["at least", *(f"{row['min_confidence']:g}" for row in rows)],
            *([name, *(percent(row[name]) for row in rows)] for name in ("kept", "accuracy")),
        ]
        return [f"{heading}{'' if self.calibration.is_calibrated else ', not calibrated'}:\n{aligned(table)}"]

    def weakest(self) -> list[tuple[int, str, ClassScore]]:
        """Returns the id, name and score of the classes that the page shows, in the order of their ids."""
        used = [(number, *entry) for number, entry in enumerate(self.per_class.items())]
        used = [entry for entry in used if entry[2].examples or entry[2].precision is not None]
        by_recall = sorted(used, key=lambda entry: 1 if entry[2].recall is None else entry[2].recall)
        return sorted(by_recall[:_CLASSES_ON_PAGE], key=lambda entry: entry[0])


class Classification(Objective):
    """A target is a class id. An answer is the predicted id and its probability."""

    metric = training_metric = "accuracy"
    template = "single_class.html"

    def targets(self, labels: pa.ChunkedArray) -> Array:
        return pc.index_in(labels, pa.array(self.names, pa.string())).to_numpy().astype(np.int64)

    def head(self, outputs: int, **dense_settings: Any) -> list[Any]:
        from keras import layers

        return [layers.Dense(outputs, "softmax", dtype="float32", **dense_settings)]

    def compile(self, model: Any, optimizer: Any, smoothing: float, jit: bool) -> None:
        import keras

        def loss(labels: Any, probabilities: Any) -> Any:
            ids = keras.ops.cast(keras.ops.reshape(labels, (-1,)), "int32")
            targets = keras.ops.one_hot(ids, probabilities.shape[-1])
            return keras.losses.categorical_crossentropy(targets, probabilities, label_smoothing=smoothing)

        accuracy = keras.metrics.SparseCategoricalAccuracy(self.training_metric)
        model.compile(optimizer, loss, metrics=[accuracy], jit_compile=jit)

    def calibrate(self, sample: Sampler) -> Calibration:
        held_out = sample("eval")
        return Calibration(calibration.temperature(*held_out) if held_out else None)

    def answers(self, outputs: Array) -> Array:
        return np.stack([outputs.argmax(axis=1), outputs.max(axis=1)], axis=1)

    def score(self, targets: Array, answers: Array) -> Score:
        right, count = int(np.sum(targets == answers[:, 0])), len(targets)
        return Score(right / count, count, intervals.wilson_interval(right, count)) if count else Score(None, 0)

    def metrics(self, predicted: Predicted) -> ClassMetrics:
        true, chosen, names = predicted.targets, predicted.answers[:, 0].astype(np.int64), list(self.names)
        counts = [np.bincount(ids, minlength=len(names)).tolist() for ids in (true, chosen, true[true == chosen])]
        per_class, f1 = {}, {}
        for name, examples, claims, hits in zip(names, *counts, strict=True):
            per_class[name] = ClassScore(
                examples, hits / claims if claims else None, hits / examples if examples else None
            )
            f1[name] = 2 * hits / (examples + claims) if examples + claims else None
        confusion = None
        if len(names) <= MAX_CONFUSION_CLASSES:
            confusion = (
                np.bincount(true * len(names) + chosen, minlength=len(names) ** 2).reshape(len(names), -1).tolist()
            )
        return ClassMetrics(
            balanced_accuracy=float(np.mean([row.recall for row in per_class.values() if row.recall is not None])),
            f1=f1,
            labels=names,
            per_class=per_class,
            confusion_matrix=confusion,
            calibration=_confidence(predicted, true == chosen),
            first_true=[names[number] for number in true[:_FIRST_SHOWN]],
            first_predicted=[names[number] for number in chosen[:_FIRST_SHOWN]],
        )

    def prediction_columns(self, outputs: Array) -> dict[str, pa.Array]:
        return {
            "predicted": pa.array(self.names, pa.string()).take(outputs.argmax(axis=1)),
            "confidence": pa.array(outputs.max(axis=1)),
            "probabilities": pa.FixedSizeListArray.from_arrays(outputs.ravel(), outputs.shape[1]).cast(
                pa.list_(pa.float32())
            ),
        }

    def errors(self, targets: Array, answers: Array) -> Array:
        return np.where(targets == answers[:, 0], 0, answers[:, 1])

    def describe(self, answer: Array) -> str:
        return f"{self.names[int(answer[0])]} at {answer[1]:.1%}"


def _confidence(predicted: Predicted, right: Array) -> Confidence:
    confidence, sample = predicted.answers[:, 1], predicted.first_outputs
    is_calibrated = predicted.calibration.temperature is not None
    if is_calibrated and predicted.was_calibrated_here:
        error = calibration.error_across_halves(sample, predicted.targets[: len(sample)])
    else:
        error = calibration.error(confidence, right)
    return Confidence(is_calibrated, error, calibration.thresholds(confidence, right))
