"""What the objectives share whose model answers for each place in the image."""

import abc
import collections
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.images.geometry import Size
from shardmill.targets import AnnotatedTarget
from shardmill.targets.base import Decoding, Features
from shardmill.targets.boxes import Box
from trainer.objectives.base import Objective
from trainer.objectives.head import Array, Budget
from trainer.objectives.scoring import Truth

CLASS_LAYER = "classes"  # The Dense layer that has an output for each class.
STATISTICS = "statistics"  # The column of `predictions.parquet` from which `compare` scores any of its records again.


class Movement(NamedTuple):
    """How augmentation has moved each image of a batch."""

    apply: Callable[[Any, float], Any]  # Moves a batch of images likewise, and fills what was outside with a value.
    matrices: Any  # For each image, the 2x3 affine map from an old place to the new one, as x and y in shares.


class DensePrediction(Objective):
    """The base of detection and segmentation. Targets come from the records, and scoring keeps per-image statistics."""

    target: ClassVar[AnnotatedTarget]
    upsampling: ClassVar[int]  # The cells of the output, across one cell of the backbone's grid.
    # Whether the last layers also see the head's features at the backbone's own grid. Most of the finer ones come to
    # say only where an object's centre is, and then tell little about its class or its size.
    uses_coarse_features: ClassVar[bool] = False
    weight_decay: ClassVar[float] = 0.05
    budget = Budget(
        sample=48,
        fewest_for_int8=250,
        mistakes_on_page=150,
        mistakes_of_a_kind=12,
        audit_folds=3,
        audit_images=250,
        export_check=10,
        export_check_batch=2,
    )

    def problem(self, balance: bool) -> str | None:
        return "has boxes or masks, whose classes the loss weighs by itself. Leave out --balance" if balance else None

    def targets(self, labels: pa.ChunkedArray) -> Array:
        return np.zeros(len(labels), np.uint8)  # The answers hold all that scoring needs.

    def _counts(self, annotation_counts: Sequence[str]) -> list[collections.Counter[str]]:
        """Returns the objects or the pixels of each class, for each record."""
        found = map(json.loads, annotation_counts)
        return [collections.Counter({name: n for title, name, n in one if title == self.target.unit}) for one in found]

    @abc.abstractmethod
    def training_targets(self, records: list[Features], size: Size, fit: str) -> Array:
        """Returns what the loss takes, for records whose images are fitted to `size`."""

    @abc.abstractmethod
    def moved(self, targets: Any, movement: Movement) -> Any:
        """Returns a batch of targets once their images have been moved, in Keras's operations."""

    def marks(self, answer: Any) -> list[tuple[str, Box]]:
        """Returns each kind of mistake in one record with its place, in shares of the stored image."""
        return []

    @abc.abstractmethod
    def _statistics(self, outputs: Array, truth: Truth) -> Any:
        """Returns the answer for one record."""

    @abc.abstractmethod
    def _packed(self, answers: list[Any]) -> tuple[Array, pa.Array]:
        """Returns some answers as an array, and as a column."""

    def judge(self, outputs: Array, truths: Iterator[Truth]) -> tuple[Array, dict[str, pa.Array]]:
        answers, cells = [], []
        for one, truth in zip(outputs, truths, strict=False):
            decoding = Decoding(list(self.names), self.calibration.thresholds, 1, truth.original_region)
            prediction = self.target.prediction(one, decoding)
            answers.append(self._statistics(one, truth))
            cells.append({"predicted": prediction["classes"]} | self.target.predicted_cells(prediction))
        table = pa.Table.from_pylist(
            cells, pa.schema({"predicted": self.target.predicted_type} | self.target.predicted_columns)
        )
        array, column = self._packed(answers)
        return array, dict(zip(table.column_names, table.columns, strict=True)) | {STATISTICS: column}
