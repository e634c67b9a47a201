"""Classification: a softmax, cross-entropy and accuracy."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.text import aligned, percent, printable
from trainer.objectives import base
from trainer.objectives.head import Array, Calibration, Sampler
from trainer.objectives.scoring import ONE_ANSWER, LabelIssue, Metrics, MistakeKind, Predicted
from trainer.statistics import calibration, intervals

MAX_CLASSES_IN_FULL = 1000  # Beyond this there is no confusion matrix, and only the best classes are stored.
BEST_CLASSES_STORED = 10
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

    def first_answers(self) -> list[str]:
        widths = [max(map(len, pair)) for pair in zip(self.first_true, self.first_predicted, strict=True)]
        rows = {"True:      ": self.first_true, "Predicted: ": self.first_predicted}
        return [printable(title + " ".join(map(str.ljust, names, widths))) for title, names in rows.items()]

    def headline(self) -> list[str]:
        tested = sorted((row.recall or 0, label, row.examples) for label, row in self.per_class.items() if row.examples)
        worst = [f"{label} {recall:.0%} of {count:,}" for recall, label, count in tested[:_WORST_SHOWN] if recall < 1]
        ending = f". Worst classes: {', '.join(worst)}" if worst else ""
        return [printable(f"Balanced accuracy: {self.balanced_accuracy:.2%}{ending}")]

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

    def confused_pair(self) -> tuple[int, int, int] | None:
        """Returns the ids of the two classes that are most often taken for each other, and how often."""
        matrix = np.array(self.confusion_matrix or [[0]])
        both_ways = np.triu(matrix + matrix.T, 1)
        first, second = np.unravel_index(both_ways.argmax(), both_ways.shape)
        return (int(first), int(second), int(both_ways.max())) if both_ways.any() else None

    def mistake_kinds(self) -> list[MistakeKind]:
        matrix, ids = self.confusion_matrix, [number for number, *_ in self.weakest()]
        cells = sorted((-matrix[row][column], row, column) for row in ids for column in ids if matrix and row != column)
        return [
            MistakeKind(
                f"cell-{row}-{column}",
                f"{self.labels[row]} taken for {self.labels[column]}",
                functools.partial(_in_cell, row, column),
            )
            for count, row, column in cells
            if count
        ]


class Classification(base.WholeImage):
    """A target is a class id. An answer is the predicted id and its probability."""

    metric = training_metric = "accuracy"
    further_metrics = ("balanced_accuracy",)
    template = "single_class.html"
    has_softmax = can_mix = True

    def problem(self, balance: bool) -> str | None:
        return f"has only the label {self.names[0]!r}. A classifier needs two or more" if len(self.names) < 2 else None

    def targets(self, labels: pa.ChunkedArray) -> Array:
        return pc.index_in(labels, pa.array(self.names, pa.string())).to_numpy().astype(np.int64)

    def head(self, outputs: int, **dense_settings: Any) -> list[Any]:
        from keras import layers

        return [layers.Dense(outputs, "softmax", dtype="float32", **dense_settings)]

    def missing_activation(self, outputs: Any) -> str | None:
        are_probabilities = np.min(outputs) >= 0 and np.allclose(np.sum(outputs, axis=1), 1, atol=0.02)
        return None if are_probabilities else "softmax"

    def as_outputs(self, targets: Any, count: int) -> Any:
        """Takes class ids, or the shares of the classes in blended images."""
        from keras import ops

        if len(targets.shape) == 2 and targets.shape[1] == count:
            return targets
        ids = ops.cast(ops.reshape(targets, (-1, 1)), "float32")
        return ops.cast(ops.equal(ids, ops.arange(count, dtype="float32")), "float32")

    def loss(self, targets: Any, outputs: Any, smoothing: float, class_weights: Array) -> Any:
        from keras import losses, ops

        one_hot = self.as_outputs(targets, outputs.shape[-1])
        weights = ops.sum(one_hot * class_weights, axis=-1)
        return weights * losses.categorical_crossentropy(one_hot, outputs, label_smoothing=smoothing)

    def training_scores(self, targets: Any, outputs: Any) -> Any:
        from keras import ops

        # Keras's own accuracy calls `argmax`, which works on int32, and a GPU leaves that to the host.
        is_best = ops.cast(ops.equal(outputs, ops.max(outputs, axis=-1, keepdims=True)), "float32")
        return ops.sum(self.as_outputs(targets, outputs.shape[-1]) * is_best, axis=-1) / ops.maximum(
            ops.sum(is_best, axis=-1), 1.0
        )

    def calibrate(self, sample: Sampler) -> Calibration:
        held_out = sample("eval")
        return Calibration(calibration.temperature(*held_out) if held_out else None)

    def answers(self, outputs: Array) -> Array:
        return np.stack([outputs.argmax(axis=1), outputs.max(axis=1)], axis=1)

    def record_scores(self, targets: Array, answers: Array) -> Array:
        return (targets == answers[:, 0]).astype(float)

    def value(self, targets: Array, answers: Array) -> float:
        return float(self.record_scores(targets, answers).mean())

    def class_values(self, targets: Array, answers: Array) -> dict[int, float]:
        """Returns the recall of each class."""
        counts, right = np.bincount(targets), np.bincount(targets, self.record_scores(targets, answers))
        return {number: float(right[number] / counts[number]) for number in np.flatnonzero(counts).tolist()}

    def value_of_classes(self, ids: Collection[int], targets: Array, answers: Array) -> float:
        is_chosen = np.isin(targets, list(ids))
        return self.value(targets[is_chosen], answers[is_chosen]) if is_chosen.any() else 0.0

    def interval(self, targets: Array, answers: Array, clusters: Array) -> list[float]:
        return intervals.share_interval(self.record_scores(targets, answers), clusters)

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
        if len(names) <= MAX_CLASSES_IN_FULL:
            confusion = (
                np.bincount(true * len(names) + chosen, minlength=len(names) ** 2).reshape(len(names), -1).tolist()
            )
        return ClassMetrics(
            balanced_accuracy=float(np.mean([row.recall for row in per_class.values() if row.recall is not None])),
            f1=f1,
            labels=names,
            per_class=per_class,
            confusion_matrix=confusion,
            calibration=_confidence(predicted, true == chosen, self.calibration.temperature is not None),
            first_true=[names[number] for number in true[:_FIRST_SHOWN]],
            first_predicted=[names[number] for number in chosen[:_FIRST_SHOWN]],
        )

    def is_informative(self, targets: Array, answers: Array) -> bool:
        return len(np.unique(targets)) > 1

    def failure(self, targets: Array, answers: Array) -> str | None:
        if not self.is_informative(targets, answers):
            return None
        if not np.ptp(answers[:, 0]):
            return ONE_ANSWER
        counts, recalls = np.bincount(targets), self.class_values(targets, answers)
        if np.sum(targets == answers[:, 0]) <= counts.max() and sum(recalls.values()) <= 1.2:
            baseline = counts.max() / len(targets)
            return f"The model does no better than always answering the commonest class, which gives {baseline:.2%}."
        return None

    def prediction_columns(self, outputs: Array) -> dict[str, pa.Array]:
        names = pa.array(self.names, pa.string())
        columns = {"predicted": names.take(outputs.argmax(axis=1)), "confidence": pa.array(outputs.max(axis=1))}
        if outputs.shape[1] <= MAX_CLASSES_IN_FULL:
            return columns | {"probabilities": base.list_column(outputs)}
        best = np.argpartition(-outputs, BEST_CLASSES_STORED)[:, :BEST_CLASSES_STORED]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(outputs, best, 1)), 1)
        return columns | {
            "top_labels": pa.ListArray.from_arrays(base.list_column(best).offsets, names.take(best.ravel())),
            "top_probabilities": base.list_column(np.take_along_axis(outputs, best, 1)),
        }

    def stored_answers(self, column: Callable[[str], pa.ChunkedArray]) -> Array:
        return np.stack([self.targets(column("predicted")), column("confidence").to_numpy()], axis=1)

    def errors(self, targets: Array, answers: Array) -> Array:
        return np.where(targets == answers[:, 0], 0, answers[:, 1])

    def describe(self, answer: Array) -> str:
        return f"{self.names[int(answer[0])]} at {answer[1]:.1%}"

    def dispute(self, target: Array, outputs: Array) -> LabelIssue:
        best = int(outputs.argmax())
        return base.probability_dispute(
            float(outputs[target]), "" if best == target else self.names[best], float(outputs[best])
        )


def _in_cell(row: int, column: int, targets: Array, answers: Array) -> Array:
    return (targets == row) & (answers[:, 0] == column)


def _confidence(predicted: Predicted, right: Array, is_calibrated: bool) -> Confidence:
    confidence, sample = predicted.answers[:, 1], predicted.first_outputs
    if is_calibrated and predicted.was_calibrated_here:
        error = calibration.error_across_halves(sample, predicted.targets[: len(sample)])
    else:
        error = calibration.error(confidence, right)
    return Confidence(is_calibrated, error, calibration.thresholds(confidence, right))
