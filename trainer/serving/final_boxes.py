"""A detector's final boxes, in TensorFlow's own operations, so that an export holds its suppression.

This is the second copy of `shardmill.targets.decoding.detections`. Each export is held to the first by `check`.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.errors import ShardmillError
from shardmill.images.geometry import Region
from shardmill.targets import decoding
from shardmill.targets.decoding import LEAST_SCORE, MOST_BOXES, MOST_CANDIDATES, MOST_OVERLAP

OUTPUTS = {
    "boxes": f"{MOST_BOXES} rows of xmin, ymin, xmax and ymax, as shares of the input, with the best box first",
    "scores": "the score of each box, which is 0 in the rows after the last box",
    "classes": "the position of each box's label in the labels, which is -1 in the rows after the last box",
}
_MOST_DIFFERENCE = 0.01


def of(grid: tf.Tensor, threshold: float) -> dict[str, tf.Tensor]:
    """Takes a batch of a detector's outputs, and returns the OUTPUTS for the boxes that reach the threshold."""
    cells, labels = grid.shape[1] * grid.shape[2], grid.shape[3] - 4
    scores, places = tf.math.top_k(
        tf.reshape(grid[..., 4:], [-1, cells * labels]), min(MOST_CANDIDATES, cells * labels)
    )
    rows = places // labels + cells * tf.range(tf.shape(grid)[0])[:, None]
    corners = tf.clip_by_value(tf.gather(tf.reshape(grid[..., :4], [-1, 4]), rows), 0.0, 1.0)
    classes, areas = tf.cast(places - places // labels * labels, tf.float32), decoding.areas(corners)
    ranks, slots = np.arange(scores.shape[1], 0, -1, dtype=np.float32), np.arange(MOST_BOXES, dtype=np.float32)[:, None]
    candidates = tf.concat([corners, scores[..., None], classes[..., None] + 1], axis=2)

    def goes_on(slot: tf.Tensor, waiting: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
        return (slot < MOST_BOXES) & (tf.reduce_max(waiting * scores) >= threshold)

    def keep_the_best(slot: tf.Tensor, waiting: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, ...]:
        is_first = waiting * _ones(waiting * ranks >= tf.reduce_max(waiting * ranks, axis=1, keepdims=True))
        first = tf.reduce_sum(is_first[..., None] * candidates, axis=1, keepdims=True)
        sides = tf.nn.relu(tf.minimum(first[..., 2:4], corners[..., 2:]) - tf.maximum(first[..., :2], corners[..., :2]))
        shared = sides[..., 0] * sides[..., 1]
        overlaps = _ones(shared > MOST_OVERLAP * (decoding.areas(first) + areas - shared))
        is_same = tf.maximum(is_first, waiting * overlaps * _ones(tf.abs(classes + 1 - first[..., 5]) < 0.5))
        votes = (is_same * scores * scores)[..., None]
        box = tf.reduce_sum(votes * corners, 1, keepdims=True) / (tf.reduce_sum(votes, 1, keepdims=True) + 1e-12)
        row = tf.concat([box, first[..., 4:]], axis=2) * _ones(first[..., 4:5] >= threshold)
        return slot + 1, waiting - is_same, found + row * _ones(tf.abs(slots - slot) < 0.5)

    start = tf.constant(0.0), _ones((scores >= LEAST_SCORE) & (areas > 0)), candidates[:, :1] * 0 * slots
    shapes = tuple(map(tf.TensorShape, ([], [None, scores.shape[1]], [None, MOST_BOXES, 6])))
    found = tf.while_loop(goes_on, keep_the_best, start, shapes)[2]
    return {"boxes": found[..., :4], "scores": found[..., 4], "classes": tf.cast(found[..., 5] - 1, tf.int32)}


def _ones(mask: tf.Tensor) -> tf.Tensor:
    return tf.cast(mask, tf.float32)


def check(grids: Any, outputs: dict[str, Any], threshold: float) -> None:
    """Raises unless an export's final boxes are those that Shardmill finds in the same export's grids."""
    for grid, boxes, classes in zip(grids, outputs["boxes"], outputs["classes"], strict=True):
        expected = decoding.detections(grid, Region(0, 0, 1, 1, (1, 1)))
        expected, is_box = expected.chosen(expected.scores >= threshold), classes >= 0
        if not (
            np.array_equal(classes[is_box], expected.classes)
            and np.allclose(boxes[is_box], expected.corners, atol=_MOST_DIFFERENCE)
        ):
            raise ShardmillError(
                "The converted model's boxes do not follow from its detections, so nothing was written. Try another "
                "--format."
            )
