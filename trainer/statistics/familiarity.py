"""Tells images that are unlike the training data, by the cosine between their features and the nearest class mean."""

import collections
from typing import NamedTuple

import numpy as np

from trainer.statistics.intervals import Array

FEWEST_HELD_OUT = 20  # With fewer, even the lowest of them would flag over 5% of ordinary images.
_FLAGGED_SHARE = 0.02
_BLOCK = 4096


class Familiarity(NamedTuple):
    """An image is unfamiliar if its cosine to each of the `means`, which have unit length, is below the threshold."""

    means: Array
    threshold: float


def fit(features: Array, strata: list[list[str]], held_out: Array) -> Familiarity | None:
    """Takes the training features with the strata of each, and flags 2% of the held-out ones. None for too few."""
    if len(held_out) < FEWEST_HELD_OUT:
        return None
    sums: dict[str, Array] = collections.defaultdict(lambda: np.zeros(features.shape[1]))
    for start in range(0, len(features), _BLOCK):
        for vector, names in zip(unit(features[start : start + _BLOCK]), strata[start : start + _BLOCK], strict=True):
            for name in names or [""]:
                sums[name] += vector
    means = unit(np.stack(list(sums.values()))).astype(np.float32)
    similarities = np.sort((unit(held_out) @ means.T).max(axis=1))
    return Familiarity(means, float(similarities[max(0, int(_FLAGGED_SHARE * (len(held_out) + 1)) - 1)]))


def unit(vectors: Array) -> Array:
    """Returns each row at a length of 1, so that the product of two is their cosine."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
