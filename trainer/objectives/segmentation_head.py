"""How a segmenter learns: a softmax in each cell of a grid, with cross-entropy and a soft IoU as its loss."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from shardmill.images.geometry import Size
from shardmill.targets import TARGETS, AnnotatedTarget
from shardmill.targets.base import Features
from shardmill.targets.decoding import IGNORE
from trainer.objectives.dense import CLASS_LAYER, DensePrediction, Movement
from trainer.objectives.head import Array, Calibration, Sampler

_TINY = 1e-12


@dataclasses.dataclass(frozen=True)
class SegmentationHead(DensePrediction):
    """A target is a mask as large as the input. Each cell of the outputs learns the pixel at its centre."""

    shares: tuple[float, ...] = ()  # Of each class in the training pixels.

    target = cast(AnnotatedTarget, TARGETS["mask"])
    upsampling, training_metric = 4, "pixel_accuracy"
    output_meaning = "for each cell of a grid over the input, the probability of each of the labels"

    def problem(self, balance: bool) -> str | None:
        return (
            super().problem(balance) if len(self.names) > 1 else "has masks of one class. A segmenter needs two or more"
        )

    def fitted_to(self, labels: pa.ChunkedArray, annotation_counts: Sequence[str] = ()) -> Self:
        pixels = collections.Counter[str]()
        for counts in self._counts(annotation_counts):
            pixels.update(counts)
        return dataclasses.replace(self, shares=tuple(pixels[name] / max(1, pixels.total()) for name in self.names))

    def training_targets(self, records: list[Features], size: Size, fit: str) -> Array:
        return self.target.batch(records, list(self.names), size, fit)

    def moved(self, targets: Any, movement: Movement) -> Any:
        return movement.apply(targets[..., None], float(IGNORE))[..., 0]

    def head(self, outputs: int, **dense_settings: Any) -> list[Any]:
        from keras import initializers, layers

        # A class with no pixels starts so low that it is never predicted.
        prior = initializers.Constant([0.5 * np.log(share).item() if share else -30.0 for share in self.shares])
        return [layers.Dense(outputs, "softmax", bias_initializer=prior, dtype="float32", name=CLASS_LAYER)]

    def loss(self, targets: Any, outputs: Any, smoothing: float, class_weights: Array) -> Any:
        """The soft IoU of each class in the batch makes a rare or thin class count as much as a large one."""
        from keras import ops

        one_hot = _one_hot(targets, outputs)
        counted = ops.sum(one_hot, axis=-1, keepdims=True)
        entropy = -ops.sum(counted * ops.log(ops.sum(one_hot * outputs, -1, keepdims=True) + _TINY), axis=(1, 2, 3))
        shared, true, claimed = (
            ops.sum(one, axis=(0, 1, 2)) for one in (one_hot * outputs, one_hot, counted * outputs)
        )
        is_present = ops.minimum(true, 1.0)
        soft_iou = ops.sum(is_present * shared / (true + claimed - shared + 1)) / ops.maximum(ops.sum(is_present), 1.0)
        return entropy / ops.maximum(ops.mean(ops.sum(counted, axis=(1, 2, 3))), 1.0) + 1 - soft_iou

    def training_scores(self, targets: Any, outputs: Any) -> Any:
        from keras import ops

        one_hot = _one_hot(targets, outputs)
        own, counted = ops.sum(one_hot * outputs, axis=-1), ops.sum(one_hot, axis=-1)
        right = ops.sum(counted * ops.cast(own >= ops.max(outputs, axis=-1), "float32"), axis=(1, 2))
        return right / ops.maximum(ops.mean(ops.sum(counted, axis=(1, 2))), 1.0)

    def calibrate(self, sample: Sampler) -> Calibration:
        return Calibration()


def at_centres(size: int, cells: int) -> Array:
    """Returns the pixel at the centre of each of so many cells, along one side."""
    return ((np.arange(cells) + 0.5) * size / cells).astype(np.int64)


def _one_hot(targets: Any, outputs: Any) -> Any:
    """Returns the class of each cell. That of an ignored pixel is all zeros."""
    from keras import ops

    ids = ops.cast(targets, "float32")
    for axis in (1, 2):
        ids = ops.take(ids, at_centres(ids.shape[axis], outputs.shape[axis]), axis=axis)
    return ops.cast(ops.equal(ids[..., None], np.arange(outputs.shape[-1], dtype=np.float32)), "float32")
