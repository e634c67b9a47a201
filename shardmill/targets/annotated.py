"""Targets that lie within the image, and so have to follow its geometry."""

import abc
import enum
import json
from typing import Any, NamedTuple

import pyarrow as pa

from shardmill.images.geometry import Geometry, Size
from shardmill.targets.base import Counts, Features, Target
from shardmill.targets.vocabulary import Vocabulary


class Repair(enum.IntFlag):
    """The bits of the index's `repairs`: what was done to an annotation, or noticed about it."""

    swapped_corners = 1
    clipped_boxes = 2
    empty_boxes = 4
    cropped_boxes = 8
    doubled_boxes = 16
    turned_annotation = 32
    no_annotation_file = 64
    unknown_colours = 128


class Fitted(NamedTuple):
    """An annotation that has followed its image. Only `label` is as it was before corrections."""

    value: bytes  # What `encode` takes.
    label: str
    counts: Counts
    repairs: int


class AnnotatedTarget(Target):
    """The label names only the classes that the annotation holds. The annotation itself is staged, as an image is.

    Records have the features that TensorFlow's Model Garden reads.
    """

    image_features = {
        "image/encoded": ("bytes", "payload"),
        "image/format": ("bytes", "encoding"),
        "image/height": ("int64", "height"),
        "image/width": ("int64", "width"),
    }
    default_fit = "pad"
    largest_default_side = 1024  # Small objects would vanish at the size that suits classes.
    may_relabel_one_image = False
    predicted_type = pa.list_(pa.string())
    disagreement = "the same image appears with two different annotations"

    @abc.abstractmethod
    def fit(self, annotation: Any, geometry: Geometry, vocabulary: Vocabulary) -> Fitted:
        """Checks what a reader gave, and moves it as the image was moved. Raises Rejected."""

    @abc.abstractmethod
    def agree(self, first: bytes, second: bytes, size: Size, is_resized: bool) -> bool:
        """Whether two values that were fitted to `size` say the same. Those of a resized copy may be rounded."""

    @abc.abstractmethod
    def unpacked(self, value: bytes) -> Any:
        """Returns a fitted value as a list of Box or as an array of ids, which `overlays` can draw."""

    @abc.abstractmethod
    def from_cells(self, cells: dict[str, Any], geometry: Geometry) -> Any:
        """Takes what `predicted_cells` gave, and returns it as `unpacked` would for the fitted image."""

    def predicted_classes(self, prediction: dict[str, Any]) -> list[str]:
        return prediction["classes"]

    def summarise(self, records: pa.Table) -> Counts:
        total = Counts()
        for text in records["annotation_counts"].to_pylist():
            for title, name, count in json.loads(text):
                total[title, name] += count
        return total

    def histograms(self, counts: Counts) -> dict[str, dict[str, int]]:
        return {self.unit: {name: count for (title, name), count in sorted(counts.items()) if title == self.unit}}


def counts_text(counts: Counts) -> str:
    """Returns one record's counts as the index stores them."""
    return json.dumps([(*key, count) for key, count in counts.items()], ensure_ascii=False)


def stored_size(features: Features) -> Size:
    """Returns the width and height of a record's image."""
    return int(features["image/width"][0]), int(features["image/height"][0])
