"""How a detector learns. Each cell of a grid gives a score for each class, and its distances to the sides of a box.

The cells near an object's centre learn its box by the GIoU loss. Their score learns how well they did so, by the
quality focal loss of Li and others (2020).
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from shardmill.images.geometry import Size
from shardmill.targets import TARGETS, AnnotatedTarget
from shardmill.targets.base import Features
from trainer.objectives.dense import CLASS_LAYER, DensePrediction, Movement
from trainer.objectives.head import Array

MOST_OBJECTS = 300  # Of one image, in training. Further ones are not learnt from.
_FIRST_SCORE, _FIRST_WEIGHTS, _FIRST_DISTANCE = 0.01, 0.02, 3  # The last is in cells.
_CENTRE = 0.2  # Cells within this share of an object's width and height of its centre learn it.
_BOX_WEIGHT, _MOST_WEIGHT, _LEAST_VISIBLE, _TINY = 2.0, 4.0, 0.25, 1e-7


@dataclasses.dataclass(frozen=True)
class DetectionHead(DensePrediction):
    """A target has a row for each object: its corners, its class from 1, and whether it is a crowd. Class 0 is padding.

    The outputs are a grid, and each cell has the corners of its box and then its scores.
    Corners are shares of the input.
    """

    most_objects: int = 1
    object_weights: tuple[float, ...] = ()  # For each class, in the loss.

    target = cast(AnnotatedTarget, TARGETS["boxes"])
    upsampling, training_metric = 2, "box_iou"
    uses_coarse_features, weight_decay = True, 0.6
    output_name, output_meaning = "detections", "for each candidate, its box and a score for each of the labels"

    def problem(self, balance: bool) -> str | None:
        return super().problem(balance) if self.names else "has no boxes at all. Check its annotations"

    def fitted_to(self, labels: pa.ChunkedArray, annotation_counts: Sequence[str] = ()) -> Self:
        records = self._counts(annotation_counts)
        most = max((counts.total() for counts in records), default=0)
        # The score is a mean over the classes, so the objects of a rare class count for more.
        totals = np.array([max(1, sum(counts[name] for counts in records)) for name in self.names])
        weights = np.sqrt(totals.max(initial=1) / totals).clip(max=_MOST_WEIGHT)
        weights *= totals.sum() / max(weights @ totals, 1)
        return dataclasses.replace(
            self, most_objects=min(MOST_OBJECTS, max(8, most)), object_weights=tuple(weights.tolist())
        )

    def training_targets(self, records: list[Features], size: Size, fit: str) -> Array:
        found = self.target.batch(records, list(self.names), size, fit)
        rows = np.dstack([found["boxes"], found["classes"], found["is_crowd"]])[:, : self.most_objects]
        return np.pad(rows, [(0, 0), (0, self.most_objects - rows.shape[1]), (0, 0)]).astype(np.float32)

    def moved(self, targets: Any, movement: Movement) -> Any:
        from keras import ops

        linear, offsets = movement.matrices[:, None, :, :2], movement.matrices[:, None, :, 2]
        first, last = targets[..., None, :2], targets[..., None, 2:4]
        centres = ops.sum(linear * (first + last) / 2, axis=-1) + offsets
        # The box of the ellipse inside a box. That of its turned corners would be too large for most objects.
        reach = ops.sqrt(ops.sum((linear * (last - first) / 2) ** 2, axis=-1))
        whole = ops.concatenate([centres - reach, centres + reach], axis=-1)
        left, top, right, bottom = ops.unstack(ops.clip(whole, 0.0, 1.0), axis=-1)
        is_visible = (right - left) * (bottom - top) > _LEAST_VISIBLE * _area(whole)
        # What is left of an object that was nearly cut off counts for nothing, as a crowd does.
        return ops.stack([left, top, right, bottom, targets[..., 4], ops.where(is_visible, targets[..., 5], 1.0)], -1)

    def head(self, outputs: int, **dense_settings: Any) -> list[Any]:
        from keras import initializers, layers, ops

        def apply(features: Any) -> Any:
            height, width = features.shape[1:3]
            first = initializers.Constant(math.log(_FIRST_DISTANCE))
            distances = layers.Dense(4, kernel_initializer="zeros", bias_initializer=first, dtype="float32")(features)
            steps, centres = [-1 / width, -1 / height, 1 / width, 1 / height], np.tile(_centres(height, width), 2)
            corners = layers.Rescaling(steps, centres.reshape(height, width, 4).tolist(), dtype="float32")
            boxes = corners(ops.exp(ops.minimum(distances, 8.0)))
            prior = initializers.Constant(math.log(_FIRST_SCORE / (1 - _FIRST_SCORE)))
            # From zeros, the many empty cells would make every weight negative, and an object's features all zero.
            kernel = initializers.RandomNormal(stddev=_FIRST_WEIGHTS)
            scores = layers.Dense(outputs, "sigmoid", True, kernel, prior, dtype="float32", name=CLASS_LAYER)(features)
            return layers.Concatenate(dtype="float32")([boxes, scores])

        return [apply]

    def loss(self, targets: Any, outputs: Any, smoothing: float, class_weights: Array) -> Any:
        from keras import ops

        boxes, scores, (own, weights, is_in_a_crowd) = *_flat(outputs), _assigned(targets, outputs)
        iou, giou = _overlaps(boxes, own[..., :4])
        is_its_class = ops.cast(ops.equal(own[..., 4:5], np.arange(1, self.outputs + 1, dtype=np.float32)), "float32")
        wanted = is_its_class * ops.stop_gradient(iou)[..., None]
        entropy = -wanted * ops.log(scores + _TINY) - (1 - wanted) * ops.log(1 - scores + _TINY)
        by_class = np.array(self.object_weights or [1] * self.outputs, np.float32)
        of_scores = ops.sum((wanted - scores) ** 2 * entropy * by_class, -1)
        of_boxes = _BOX_WEIGHT * ops.sum(is_its_class * by_class, -1) * (1 - giou)
        total = ops.maximum(ops.mean(ops.sum(weights, axis=1)), 1.0)
        return ops.sum(of_scores * ops.where(weights > 0, weights, 1 - is_in_a_crowd) + of_boxes * weights, 1) / total

    def training_scores(self, targets: Any, outputs: Any) -> Any:
        """Returns the mean IoU of the cells that have an object. An image with none has that of its batch."""
        from keras import ops

        own, weights, _ = _assigned(targets, outputs)
        mean = ops.sum(weights * _overlaps(_flat(outputs)[0], own[..., :4])[0]) / ops.maximum(ops.sum(weights), _TINY)
        return mean * ops.ones_like(weights[:, 0])


def _centres(height: int, width: int) -> Array:
    rows, columns = np.indices((height, width))
    return np.stack([(columns + 0.5) / width, (rows + 0.5) / height], -1).reshape(-1, 2).astype(np.float32)


def _flat(outputs: Any) -> tuple[Any, Any]:
    """Returns the boxes and the scores, with a row for each cell."""
    from keras import ops

    cells = ops.reshape(outputs, (-1, outputs.shape[1] * outputs.shape[2], outputs.shape[3]))
    return cells[..., :4], cells[..., 4:]


def _assigned(targets: Any, outputs: Any) -> tuple[Any, Any, Any]:
    """Returns, for each cell, the row of its object or zeros, its weight in the loss, and whether it is in a crowd."""
    from keras import ops

    height, width = outputs.shape[1:3]
    x, y = (ops.convert_to_tensor(one[:, None]) for one in _centres(height, width).T)
    left, top, right, bottom, number, is_crowd = (one[:, None, :] for one in ops.unstack(targets, axis=-1))
    across, down = ops.abs(x - (left + right) / 2), ops.abs(y - (top + bottom) / 2)
    # Even the smallest object gets the cells next to its centre.
    distance = ops.maximum(
        across / ops.maximum(_CENTRE * (right - left), 1 / width),
        down / ops.maximum(_CENTRE * (bottom - top), 1 / height),
    )
    # Of two objects with one centre, the smaller gets the middle, and the larger the cells around that.
    is_near = ops.cast(distance <= 1, "float32") * ops.minimum(number, 1.0) * (1 - is_crowd)
    claim = is_near / (0.2 + distance) / (_TINY + (right - left) * (bottom - top))
    claim = claim * (1 + 1e-5 * np.arange(targets.shape[1], dtype=np.float32))  # A doubled box does not tie.
    chosen = is_near * ops.cast(claim >= ops.max(claim, axis=2, keepdims=True), "float32")
    # A large object has many cells, and must not outweigh the small ones by as much.
    weights = ops.sum(chosen * 3 / ops.sqrt(ops.maximum(ops.sum(chosen, axis=1, keepdims=True), 1.0)), axis=2)
    is_inside = ops.cast(ops.maximum(2 * across - (right - left), 2 * down - (bottom - top)) < 0, "float32")
    return ops.matmul(chosen, targets), weights, ops.max(is_inside * is_crowd, axis=2)


def _area(corners: Any) -> Any:
    return (corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1])


def _overlaps(first: Any, second: Any) -> tuple[Any, Any]:
    """Returns the IoU and the generalised IoU of pairs of boxes."""
    from keras import ops

    least, most = ops.minimum(first, second), ops.maximum(first, second)
    inner, outer = ops.relu(least[..., 2:] - most[..., :2]), most[..., 2:] - least[..., :2]
    shared, hull = inner[..., 0] * inner[..., 1], outer[..., 0] * outer[..., 1] + _TINY
    union = _area(first) + _area(second) - shared + _TINY
    return shared / union, shared / union - (hull - union) / hull
