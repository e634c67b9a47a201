"""COCO's average precision, from statistics of single images. It agrees with pycocotools over all areas."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.targets import decoding
from shardmill.targets.decoding import Detections
from trainer.statistics.intervals import Array

IOUS, _RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)
_MOST_OF_A_CLASS = 100  # Detections in one image.
FALSE, FOUND, IGNORED = 0, 1, 2


class Objects(NamedTuple):
    """The true boxes of one image."""

    corners: Array
    classes: Array
    is_crowd: Array


class Matches(NamedTuple):
    """The detections of one image, each with its outcome at each of the IOUS, and the classes of its true objects."""

    classes: Array
    scores: Array
    outcomes: Array
    true_classes: Array


def matched(found: Detections, truth: Objects, least_ious: Array = IOUS) -> Array:
    """Returns, for each detection and least IoU, the number of the true box that it takes, or -1.

    The best detection chooses first. Any number of them may take a crowd, but only if no single object fits.
    """
    shared, own = decoding.intersections(found.corners, truth.corners), decoding.areas(found.corners)[:, None]
    ious = shared / np.maximum(np.where(truth.is_crowd, own, own + decoding.areas(truth.corners) - shared), 1e-12)
    ious[found.classes[:, None] != truth.classes] = 0
    taken, is_free = np.full((len(ious), len(least_ious)), -1), np.ones((len(least_ious), len(truth.classes)), bool)
    for row in np.flatnonzero(ious.max(axis=1, initial=0) >= least_ious.min()):
        rank = np.where(is_free & (ious[row] >= least_ious[:, None]), ious[row] + 2 * ~truth.is_crowd, -1)
        best = rank.shape[1] - 1 - rank[:, ::-1].argmax(axis=1)  # Of equals, pycocotools takes the last.
        has_one = rank.max(axis=1) >= 0
        taken[row, has_one] = best[has_one]
        is_free[has_one, best[has_one]] = truth.is_crowd[best[has_one]]
    return taken


def match(found: Detections, truth: Objects) -> Matches:
    """Returns the statistics of one image."""
    earlier = np.tril(found.classes[:, None] == found.classes, -1).sum(axis=1)
    found = found.chosen(earlier < _MOST_OF_A_CLASS)
    outcomes = np.append(np.where(truth.is_crowd, IGNORED, FOUND), FALSE)[matched(found, truth)]
    return Matches(found.classes, found.scores, outcomes.astype(np.uint8), truth.classes[~truth.is_crowd])


def by_class(images: Sequence[Matches]) -> dict[int, Array]:
    """Returns the average precision at each of the IOUS, for each class that has objects."""
    if not len(images):
        return {}
    classes, scores, outcomes, true_classes = map(np.concatenate, zip(*images, strict=True))
    order, found = np.argsort(-scores, kind="stable"), {}
    for number, count in zip(*np.unique(true_classes, return_counts=True), strict=True):
        own = outcomes[order[classes[order] == number]]
        hits, false = np.cumsum(own == FOUND, axis=0), np.cumsum(own == FALSE, axis=0)
        precision = np.vstack([hits / np.maximum(hits + false, 1), np.zeros(len(IOUS))])
        precision = np.maximum.accumulate(precision[::-1], axis=0)[::-1]
        at_recalls = [precision[np.searchsorted(hits[:, n] / count, _RECALLS), n] for n in range(len(IOUS))]
        found[int(number)] = np.mean(at_recalls, axis=1)
    return found
