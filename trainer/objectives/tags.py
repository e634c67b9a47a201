"""Multi-label classification: a sigmoid for each tag, binary cross-entropy and mean average precision."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa

from shardmill.targets import TARGETS, tags
from shardmill.text import aligned, percent
from trainer.objectives import base
from trainer.objectives.head import Array, Calibration, Sampler
from trainer.objectives.scoring import ONE_ANSWER, LabelIssue, Metrics, Predicted
from trainer.statistics import ranking

MAX_TAGS = 2000  # Average precision needs every probability of a split in memory.
_IN_SUMMARY, _ON_PAGE = 15, 100
_FEWEST_FOR_A_THRESHOLD = 5  # Validation images with the tag.
_TARGET = TARGETS["tags"]


class TagScore(msgspec.Struct):
    """Precision and recall are at the threshold. A share of nothing is None."""

    examples: int
    precision: float | None
    recall: float | None
    threshold: float
    average_precision: float | None


class TagMetrics(Metrics):
    """`exact_match` is the share of the images whose tags are all right."""

    exact_match: float
    labels: list[str]
    per_class: dict[str, TagScore]

    def weakest(self, count: int = _ON_PAGE) -> list[tuple[str, TagScore]]:
        """Returns the tags that have examples, the lowest average precision first."""
        tested = (entry for entry in self.per_class.items() if entry[1].examples)
        return sorted(tested, key=lambda entry: entry[1].average_precision or 0)[:count]

    def headline(self) -> list[str]:
        return [f"All tags right: {self.exact_match:.2%} of the images"]

    def tables(self) -> list[str]:
        rows = [
            [name, one.examples, *map(percent, (one.average_precision, one.precision, one.recall)), one.threshold]
            for name, one in self.weakest(_IN_SUMMARY)
        ]
        header = ["", "images", "average precision", "precision", "recall", "threshold"]
        return [f"Tags, the weakest first:\n{aligned([header, *rows])}"]


@dataclasses.dataclass(frozen=True)
class Tagging(base.WholeImage):
    """A target is a row of 0 and 1, and an answer is a row of probabilities."""

    log_odds: tuple[float, ...] = ()  # Of each tag in the training data, from which the head starts.

    metric, training_metric = "mean_average_precision", "exact_match"
    further_metrics = ("exact_match",)
    template = "tags.html"
    can_mix = needs_validation = True

    def problem(self, balance: bool) -> str | None:
        if 0 < len(self.names) <= MAX_TAGS:
            return None
        return (
            f"has {len(self.names):,} tags, and the trainer takes from 1 to {MAX_TAGS:,}. Check how they were divided"
        )

    def targets(self, labels: pa.ChunkedArray) -> Array:
        ids = {name: number for number, name in enumerate(self.names)}
        multi_hot = np.zeros((len(labels), len(ids)), np.float32)
        for row, label in zip(multi_hot, labels.to_pylist(), strict=True):
            row[[ids[name] for name in _TARGET.classes(label)]] = 1
        return multi_hot

    def fitted_to(self, labels: pa.ChunkedArray, annotation_counts: Sequence[str] = ()) -> Self:
        counts = self.targets(labels).sum(axis=0)
        return dataclasses.replace(self, log_odds=tuple(np.log((counts + 0.5) / (len(labels) - counts + 0.5)).tolist()))

    def head(self, outputs: int, **dense_settings: Any) -> list[Any]:
        from keras import initializers, layers

        bias = initializers.Constant(list(self.log_odds))
        return [layers.Dense(outputs, "sigmoid", bias_initializer=bias, dtype="float32", **dense_settings)]

    def missing_activation(self, outputs: Any) -> str | None:
        if not hasattr(outputs, "_keras_logits"):  # Keras's sigmoid and softmax leave this mark.
            return "sigmoid"
        if np.allclose(np.sum(outputs, axis=1), 1, atol=1e-5):
            raise ValueError("It ends in a softmax, which gives one class. End it in a sigmoid or in logits")
        return None

    def loss(self, targets: Any, outputs: Any, smoothing: float, class_weights: Array) -> Any:
        """It is not smoothed, which would give every rare tag a floor of probability."""
        from keras import ops

        weights = 1 + targets * (class_weights - 1)
        return ops.sum(weights * ops.binary_crossentropy(targets, outputs), axis=-1)

    def training_scores(self, targets: Any, outputs: Any) -> Any:
        from keras import ops

        return ops.cast(ops.max(ops.abs(targets - outputs), axis=-1) < 0.5, "float32")

    def calibrate(self, sample: Sampler) -> Calibration:
        """Fits each tag's threshold. The tags that are too rare for one of their own share one."""
        if not (found := sample("validation")):
            return Calibration(thresholds=[0.5] * len(self.names))
        probabilities, has_tag = found[0].T, found[1].T > 0
        is_rare = has_tag.sum(axis=1) < _FEWEST_FOR_A_THRESHOLD
        pooled = is_rare if has_tag[is_rare].sum() >= _FEWEST_FOR_A_THRESHOLD else slice(None)
        shared = ranking.best_threshold(has_tag[pooled].ravel(), probabilities[pooled].ravel())
        usual = ranking.best_threshold(has_tag.ravel(), probabilities.ravel())
        own = [ranking.best_threshold(*one, usual) for one in zip(has_tag, probabilities, strict=True)]
        return Calibration(thresholds=np.where(is_rare, shared, own).tolist())

    @functools.cached_property
    def _thresholds(self) -> Array:
        fitted = self.calibration.thresholds
        return np.array([*fitted, *[0.5] * (len(self.names) - len(fitted))])

    def _chosen(self, probabilities: Array) -> list[str]:
        return list(itertools.compress(self.names, probabilities >= self._thresholds[: len(probabilities)]))

    def answers(self, outputs: Array) -> Array:
        """A tag that the model has never learnt gets the probability 0."""
        return np.pad(outputs, [(0, 0), (0, len(self.names) - outputs.shape[1])])

    def class_values(self, targets: Array, answers: Array) -> dict[int, float]:
        found = map(ranking.average_precision, targets.T > 0, answers.T)
        return {number: precision for number, precision in enumerate(found) if precision is not None}

    def is_informative(self, targets: Array, answers: Array) -> bool:
        return bool(np.ptp(targets, axis=0).any())

    def failure(self, targets: Array, answers: Array) -> str | None:
        shares, is_claimed = targets.mean(axis=0), answers >= self._thresholds
        if not self.is_informative(targets, answers):
            return None
        if (is_claimed == is_claimed[0]).all():
            return ONE_ANSWER
        if self.value(targets, answers) <= (guessing := shares[shares > 0].mean()) + 0.02:
            return f"The model does no better than guessing, which gives about {guessing:.2%}."
        return None

    def metrics(self, predicted: Predicted) -> TagMetrics:
        true, claimed, per_class = predicted.targets > 0, predicted.answers >= self._thresholds, {}
        for number, (name, threshold) in enumerate(zip(self.names, self._thresholds.tolist(), strict=True)):
            has_tag, is_claimed = true[:, number], claimed[:, number]
            examples, claims, hits = (int(mask.sum()) for mask in (has_tag, is_claimed, has_tag & is_claimed))
            precision, recall = hits / claims if claims else None, hits / examples if examples else None
            ranked = ranking.average_precision(has_tag, predicted.answers[:, number])
            per_class[name] = TagScore(examples, precision, recall, threshold, ranked)
        return TagMetrics(float((true == claimed).all(axis=1).mean()), list(self.names), per_class)

    def prediction_columns(self, outputs: Array) -> dict[str, pa.Array]:
        predicted = pa.array(map(self._chosen, outputs), pa.list_(pa.string()))
        return {"predicted": predicted, "probabilities": base.list_column(outputs)}

    def stored_answers(self, column: Callable[[str], pa.ChunkedArray]) -> Array:
        rows = column("probabilities").combine_chunks()
        return self.answers(rows.flatten().to_numpy().reshape(len(rows), -1))

    def errors(self, targets: Array, answers: Array) -> Array:
        return np.where((answers >= self._thresholds) == targets, 0, np.abs(targets - answers)).max(axis=1)

    def describe(self, answer: Array) -> str:
        return ", ".join(self._chosen(answer)) or "no tags"

    def dispute(self, target: Array, outputs: Array) -> LabelIssue:
        """A set of tags is as likely as its least likely yes or no."""
        own, suggested = float(1 - np.abs(target - outputs).max()), float(np.maximum(outputs, 1 - outputs).min())
        found = base.probability_dispute(own, tags.as_cell(self._chosen(outputs)) if own < 0.5 else "", suggested)
        return found._replace(is_strong=own < 0.1)
