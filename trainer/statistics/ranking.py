"""How well probabilities put the images that have a tag before those that lack it."""

import numpy as np

from trainer.statistics.intervals import Array

_THRESHOLDS = np.arange(2, 19) / 20


def average_precision(has_tag: Array, probabilities: Array) -> float | None:
    """Returns the mean of the precisions at each image that has the tag, as scikit-learn does. None if none has."""
    positives = np.sort(probabilities[has_tag])
    if not len(positives):
        return None
    hits, claims = (len(one) - np.searchsorted(one, positives) for one in (positives, np.sort(probabilities)))
    return float(np.mean(hits / claims))


def best_threshold(has_tag: Array, probabilities: Array, usual: float = 0.5) -> float:
    """Returns the threshold from 0.1 to 0.9 that is nearest to the `usual` one, of those with about the highest F1.

    A lead that one or two images make is mostly chance.
    """
    claimed = probabilities >= _THRESHOLDS[:, None]
    f1 = 2 * (claimed & has_tag).sum(axis=1) / np.maximum(1, claimed.sum(axis=1) + has_tag.sum())
    good = _THRESHOLDS[f1 >= f1.max() - 1 / max(1, has_tag.sum())]
    return float(good[np.abs(good - usual).argmin()])
