"""Figures from true and predicted label ids."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_CONFUSION_CLASSES = 1000
_Z_95 = 1.959964


def wilson_interval(right: int, count: int) -> list[float]:
    """A 95% interval that stays sensible for few examples and for shares near 0 or 1."""
    middle = right + _Z_95**2 / 2
    reach = _Z_95 * math.sqrt(right * (count - right) / count + _Z_95**2 / 4)
    return [min(1.0, max(0.0, (middle + side * reach) / (count + _Z_95**2))) for side in (-1, 1)]


def paired_test(only_first: int, only_second: int) -> float:
    """McNemar's exact test: how likely so uneven a count of disagreements is between two equally good models."""
    count = only_first + only_second
    path_patterns = (
        math.lgamma(count + 1) - math.lgamma(k + 1) - math.lgamma(count - k + 1)
        for k in range(min(only_first, only_second) + 1)
    )
    return min(1.0, 2 * sum(math.exp(logarithm - count * math.log(2)) for logarithm in path_patterns))


def classification_metrics(true: NDArray[np.int64], predicted: NDArray[np.int64], labels: list[str]) -> dict[str, Any]:
    """A share of nothing, such as the precision of a class that is never predicted, is None."""
    classes = len(labels)
    examples, claimed, right = (
        np.bincount(ids, minlength=classes).tolist() for ids in (true, predicted, true[true == predicted])
    )
    per_class: dict[str, dict[str, Any]] = {
        label: {
            "examples": count,
            "precision": hits / claims if claims else None,
            "recall": hits / count if count else None,
        }
        for label, count, claims, hits in zip(labels, examples, claimed, right, strict=True)
    }
    confusion = None
    if classes <= MAX_CONFUSION_CLASSES:
        confusion = np.bincount(true * classes + predicted, minlength=classes**2).reshape(classes, classes).tolist()
    return {
        "accuracy": sum(right) / len(true),
        "examples": len(true),
        "confidence_interval": wilson_interval(sum(right), len(true)),
        "balanced_accuracy": float(np.mean([row["recall"] for row in per_class.values() if row["examples"]])),
        "f1": {
            label: 2 * hits / (count + claims) if count + claims else None
            for label, count, claims, hits in zip(labels, examples, claimed, right, strict=True)
        },
        "labels": labels,
        "per_class": per_class,
        "confusion_matrix": confusion,
    }
