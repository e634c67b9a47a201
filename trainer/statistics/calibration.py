"""Makes a confidence of 80% mean that 80% of such answers are right, by one temperature that changes no label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_BINS = 10
_TEMPERATURES = np.geomspace(0.05, 20, 121)

Probabilities = NDArray[np.floating[Any]]


def apply_temperature(probabilities: Probabilities, temperature: float) -> Probabilities:
    """Returns the probabilities with their logits divided by the temperature, as the saved model does it."""
    logits = np.log(np.maximum(probabilities, 1e-30)) / temperature
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def temperature(probabilities: Probabilities, labels: NDArray[np.int64]) -> float:
    """Fits the softmax temperature by minimising the top-1 log loss.

    As in Platt's method, one right and one wrong answer are added, so that a few right answers do not prove certainty.
    """
    count = len(labels)
    right = ((probabilities.argmax(axis=1) == labels) * count + 1) / (count + 2)

    def log_loss(temperature: float) -> float:
        confidence = np.clip(apply_temperature(probabilities, temperature).max(axis=1), 1e-6, 1 - 1e-6)
        return -float(np.sum(right * np.log(confidence) + (1 - right) * np.log(1 - confidence)))

    return float(min(_TEMPERATURES, key=log_loss))


def error(confidence: Probabilities, right: NDArray[np.bool_]) -> float:
    """Returns the expected calibration error, over ten equal ranges of confidence."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def error_across_halves(probabilities: Probabilities, labels: NDArray[np.int64]) -> float | None:
    """Returns the calibration error by two-fold cross-fitting, for the images that the temperature was fitted on."""
    if len(labels) < 2:
        return None
    confidence = np.empty(len(labels))
    for half in (0, 1):
        other = temperature(probabilities[1 - half :: 2], labels[1 - half :: 2])
        confidence[half::2] = apply_temperature(probabilities[half::2], other).max(axis=1)
    return error(confidence, probabilities.argmax(axis=1) == labels)


def thresholds(confidence: Probabilities, right: NDArray[np.bool_]) -> list[dict[str, float | None]]:
    """Returns, for each least confidence, the share of the images that reach it and the accuracy on those."""
    kept = {threshold: right[confidence >= threshold] for threshold in THRESHOLDS}
    return [
        {
            "min_confidence": threshold,
            "kept": len(found) / len(right),
            "accuracy": float(found.mean()) if len(found) else None,
        }
        for threshold, found in kept.items()
    ]
