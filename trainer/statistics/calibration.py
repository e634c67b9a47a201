"""Makes a confidence of 80% mean that 80% of such answers are right, by one temperature that changes no label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_BINS = 10
_TEMPERATURES = np.geomspace(0.05, 20, 121)

Probabilities = NDArray[np.floating[Any]]


def apply_temperature(probabilities: Probabilities, temperature: float) -> Probabilities:
    """As the saved model does it."""
    logits = np.log(np.maximum(probabilities, 1e-30)) / temperature
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def temperature(probabilities: Probabilities, labels: NDArray[np.int64]) -> float:
    """The one under which the confidences best foretell which answers are right.

    As in Platt's method, one right and one wrong answer are imagined, so that a few right answers do not prove
    certainty.
    """
    count = len(labels)
    right = ((probabilities.argmax(axis=1) == labels) * count + 1) / (count + 2)

    def log_loss(temperature: float) -> float:
        confidence = np.clip(apply_temperature(probabilities, temperature).max(axis=1), 1e-6, 1 - 1e-6)
        return -float(np.sum(right * np.log(confidence) + (1 - right) * np.log(1 - confidence)))

    return float(min(_TEMPERATURES, key=log_loss))


def error(confidence: Probabilities, right: NDArray[np.bool_]) -> float:
    """The gap between confidence and accuracy, averaged over ten equal ranges of confidence."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def error_across_halves(probabilities: Probabilities, labels: NDArray[np.int64]) -> float | None:
    """For the images that set the temperature. Each half is judged under the one that the other half would set."""
    if len(labels) < 2:
        return None
    confidence = np.empty(len(labels))
    for half in (0, 1):
        other = temperature(probabilities[1 - half :: 2], labels[1 - half :: 2])
        confidence[half::2] = apply_temperature(probabilities[half::2], other).max(axis=1)
    return error(confidence, probabilities.argmax(axis=1) == labels)


def thresholds(confidence: Probabilities, right: NDArray[np.bool_]) -> list[dict[str, float | None]]:
    """For each least confidence, the share of the images that reach it and the accuracy on those."""
    kept = {threshold: right[confidence >= threshold] for threshold in THRESHOLDS}
    return [
        {
            "min_confidence": threshold,
            "kept": len(found) / len(right),
            "accuracy": float(found.mean()) if len(found) else None,
        }
        for threshold, found in kept.items()
    ]
