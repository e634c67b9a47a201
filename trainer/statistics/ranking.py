"""How well probabilities put the images that have a tag before those that lack it."""

import numpy as np

from trainer.statistics.intervals import Array

_THRESHOLDS = np.array(sorted(np.arange(2, 19) / 20, key=lambda threshold: abs(threshold - 0.5)))


def average_precision(has_tag: Array, probabilities: Array) -> float | None:
    """Returns the mean of the precisions at each image that has the tag, as scikit-learn does. None if none has."""
    positives = np.sort(probabilities[has_tag])
    if not len(positives):
        return None
    hits, claims = (len(one) - np.searchsorted(one, positives) for one in (positives, np.sort(probabilities)))
    return float(np.mean(hits / claims))


def best_threshold(has_tag: Array, probabilities: Array) -> float:
    """Returns the threshold from 0.1 to 0.9 with the highest F1. Of equal ones it takes the nearest to 0.5."""
    claimed = probabilities >= _THRESHOLDS[:, None]
    f1 = 2 * (claimed & has_tag).sum(axis=1) / np.maximum(1, claimed.sum(axis=1) + has_tag.sum())
    return float(_THRESHOLDS[f1.argmax()])
