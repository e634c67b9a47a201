"""Semantic segmentation: the mean intersection over union, in the pixels of the stored masks."""

import functools
from collections.abc import Callable

import msgspec
import numpy as np
import pyarrow as pa
from scipy import ndimage

from shardmill.targets import decoding
from shardmill.targets.boxes import Box
from shardmill.targets.decoding import IGNORE
from shardmill.text import aligned, percent
from trainer.objectives import base
from trainer.objectives.dense import STATISTICS
from trainer.objectives.head import Array
from trainer.objectives.scoring import ONE_ANSWER, LabelIssue, Metrics, MistakeKind, Predicted, Truth
from trainer.objectives.segmentation_head import SegmentationHead, at_centres

_RIGHT, _TRUE, _CLAIMED = range(3)  # The rows of an answer, which has a column of pixel counts for each class.
_IN_SUMMARY, _ON_PAGE = 15, 30
_EDGE_CELLS = 2  # How far the edge of a mask may lie from where the model sees it.
_DISPUTED, _STRONGLY_DISPUTED = 0.05, 0.2  # Limits on the square root of the share of the image that is disputed.


class ClassScore(msgspec.Struct):
    """The counts are of pixels. A class with none has no IoU, and is left out of the mean."""

    pixels: int
    iou: float | None
    missed: int
    false: int


class MaskMetrics(Metrics):
    """`pixel_accuracy` is the share of the counted pixels that are right."""

    pixel_accuracy: float
    labels: list[str]
    per_class: dict[str, ClassScore]

    def weakest(self, count: int = _ON_PAGE) -> list[tuple[str, ClassScore]]:
        """Returns the classes that have pixels, the lowest IoU first."""
        return sorted(
            (entry for entry in self.per_class.items() if entry[1].pixels), key=lambda entry: entry[1].iou or 0
        )[:count]

    def headline(self) -> list[str]:
        return [f"Pixel accuracy: {self.pixel_accuracy:.2%}"]

    def tables(self) -> list[str]:
        rows = [[name, one.pixels, percent(one.iou)] for name, one in self.weakest(_IN_SUMMARY)]
        return [f"Classes, the weakest first:\n{aligned([['', 'pixels', 'IoU'], *rows])}"]

    def mistake_kinds(self) -> list[MistakeKind]:
        return [
            MistakeKind(
                f"class-{place}",
                f"Poor masks of {name}",
                functools.partial(_is_poor, self.labels.index(name), one.iou or 0),
            )
            for place, (name, one) in enumerate(self.weakest())
        ]


def _ious(counts: Array) -> Array:
    return counts[..., _RIGHT, :] / np.maximum(
        counts[..., _TRUE, :] + counts[..., _CLAIMED, :] - counts[..., _RIGHT, :], 1
    )


def _is_poor(number: int, usual: float, targets: Array, answers: Array) -> Array:
    return (answers[:, _TRUE, number] > 0) & (_ious(answers)[:, number] <= usual)


def _occurs_nearby(claimed: Array, true: Array) -> Array:
    """Returns for each cell whether the mask has its claimed class close by, as it has at an edge that is a bit off."""
    found = np.zeros(true.shape, bool)
    for number in np.unique(claimed):
        found |= (claimed == number) & ndimage.maximum_filter(true == number, 2 * _EDGE_CELLS + 1)
    return found


class Segmentation(SegmentationHead):
    """An answer counts, for each class, the pixels that are right, those that have it and those that were given it."""

    metric, further_metrics, template = "mean_iou", ("pixel_accuracy",), "segmentation.html"

    @property
    def title(self) -> str:
        return "mean IoU"

    def _statistics(self, outputs: Array, truth: Truth) -> Array:
        stored = self.target.unpacked(self.target.stored_annotation(truth.features))
        ids = np.full(IGNORE + 1, IGNORE)  # Another dataset may number its classes otherwise.
        ids[: len(truth.class_names)] = [
            self.names.index(name) if name in self.names else IGNORE for name in truth.class_names
        ]
        is_counted = ids[stored] != IGNORE
        outputs = decoding.without_padding(outputs, truth.original_region)  # The record itself may hold padding.
        true, claimed = ids[stored][is_counted], decoding.mask(outputs, truth.region)[is_counted]
        counts = [np.bincount(one, minlength=IGNORE + 1) for one in (true[true == claimed], true, claimed)]
        return np.array(counts)[:, : len(self.names)]

    def _packed(self, answers: list[Array]) -> tuple[Array, pa.Array]:
        return np.array(answers), base.list_column(np.reshape(answers, (len(answers), -1)))

    def stored_answers(self, column: Callable[[str], pa.ChunkedArray]) -> Array:
        cells = column(STATISTICS).combine_chunks()
        return cells.flatten().to_numpy().reshape(len(cells), 3, -1)

    def class_values(self, targets: Array, answers: Array) -> dict[int, float]:
        total = answers.sum(axis=0)
        return {number: iou for number, iou in enumerate(_ious(total).tolist()) if total[_TRUE, number]}

    def is_informative(self, targets: Array, answers: Array) -> bool:
        return len(self.class_values(targets, answers)) > 1

    def metrics(self, predicted: Predicted) -> MaskMetrics:
        total = predicted.answers.sum(axis=0)
        per_class = {
            name: ClassScore(true, iou if true else None, true - right, claimed - right)
            for name, iou, right, true, claimed in zip(self.names, _ious(total).tolist(), *total.tolist(), strict=True)
        }
        return MaskMetrics(float(total[_RIGHT].sum() / max(1, total[_TRUE].sum())), list(self.names), per_class)

    def failure(self, targets: Array, answers: Array) -> str | None:
        right, true, claimed = total = answers.sum(axis=0)
        if not self.is_informative(targets, answers):
            return None
        if np.count_nonzero(claimed) < 2:
            return ONE_ANSWER
        baseline = true.max() / true.sum() / np.count_nonzero(true)
        is_useless = _ious(total)[true > 0].mean() <= baseline + 0.01
        return (
            f"The model does no better than giving every pixel the commonest class ({baseline:.2%})."
            if is_useless
            else None
        )

    def errors(self, targets: Array, answers: Array) -> Array:
        right, true = (answers[:, row].sum(axis=1) for row in (_RIGHT, _TRUE))
        return (true - right) / np.maximum(true, 1)

    def describe(self, answer: Array) -> str:
        return f"{self.errors(answer, answer[None])[0]:.1%} of the pixels wrong"

    def dispute(self, target: Array, outputs: Array) -> LabelIssue:
        """Looks for the patch that the model most surely gives another class. A larger patch counts for more."""
        true = target[at_centres(len(target), len(outputs))][:, at_centres(target.shape[1], outputs.shape[1])]
        own = np.take_along_axis(outputs, np.minimum(true, outputs.shape[2] - 1)[..., None].astype(int), 2)[..., 0]
        lead = np.where(true == IGNORE, 0, outputs.max(axis=2) - own)
        claimed = outputs.argmax(axis=2)
        patches, count = ndimage.label((lead > 0.5) & ~_occurs_nearby(claimed, true), np.ones((3, 3)))
        if not count:
            return LabelIssue(0.0, "", False, {"finding": "", "doubt": 0.0}, "")
        weights = np.bincount(patches.ravel(), lead.ravel() ** 2)[1:]
        is_inside, doubt = patches == weights.argmax() + 1, float(np.sqrt(weights.max() / lead.size))
        given, seen = (self.names[int(np.bincount(ids[is_inside]).argmax())] for ids in (true, claimed))
        rows, columns = np.nonzero(is_inside)
        corners = np.divide([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], lead.shape[::-1] * 2)
        finding = f"a patch of {given} that looks like {seen}" if doubt >= _DISPUTED else ""
        figures: dict[str, float | str] = {"finding": finding, "doubt": round(doubt, 4)}
        return LabelIssue(
            doubt, "", doubt >= _STRONGLY_DISPUTED, figures, "", finding, [Box(f"{seen}?", *corners.tolist())]
        )
