"""Object detection: COCO's mean average precision, and the missed, false and misclassified objects."""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from shardmill.images.geometry import Region
from shardmill.targets import boxes, decoding
from shardmill.targets.boxes import Box
from shardmill.targets.decoding import Detections
from shardmill.text import aligned, percent
from trainer.objectives.dense import STATISTICS
from trainer.objectives.detection_head import DetectionHead
from trainer.objectives.head import Array, Calibration, Sampler
from trainer.objectives.scoring import LabelIssue, Metrics, MistakeKind, Predicted, Truth
from trainer.statistics import average_precision
from trainer.statistics.average_precision import FALSE, FOUND, Matches, Objects

MISSED, FALSE_ALARM, MISCLASSIFIED = KINDS = "missed", "false", "misclassified"
_IN_SUMMARY, _ON_PAGE = 15, 30
_HALF, _SHARES = np.array([0.5]), Region(0, 0, 1, 1, (1, 1))
_ELSEWHERE = 0.25  # A detection whose IoU with every box is below this is of an object that has none.
_FAINT = 0.3  # Scores below this say little about an object's class.
_DISPUTED, _STRONGLY_DISPUTED = 0.2, 0.5


class Answer(NamedTuple):
    """One image's matches, and its mistakes at the run's threshold: the kind, and the normalised box."""

    matches: Matches
    mistakes: list[tuple[str, Box]]


class ClassScore(msgspec.Struct):
    """The counts are at the run's threshold and at an IoU of 0.5. A class with no objects has no average precision."""

    objects: int
    average_precision: float | None
    average_precision_50: float | None
    missed: int
    false: int
    misclassified: int


class BoxMetrics(Metrics):
    """`threshold` is the least score of a box that `predict` gives."""

    mean_average_precision_50: float
    threshold: float
    labels: list[str]
    per_class: dict[str, ClassScore]

    def weakest(self, count: int = _ON_PAGE) -> list[tuple[str, ClassScore]]:
        """Returns the classes that have objects or false detections, the lowest average precision first."""
        used = (entry for entry in self.per_class.items() if entry[1].objects or entry[1].false)
        return sorted(used, key=lambda entry: entry[1].average_precision or 0)[:count]

    def headline(self) -> list[str]:
        return [f"At an IoU of 0.5: {self.mean_average_precision_50:.2%}"]

    def tables(self) -> list[str]:
        rows = [
            [name, one.objects, percent(one.average_precision), percent(one.average_precision_50)]
            + [getattr(one, kind) for kind in KINDS]
            for name, one in self.weakest(_IN_SUMMARY)
        ]
        table = aligned([["", "objects", "average precision", "at 0.5", *KINDS], *rows])
        return [f"Classes, the weakest first. The mistakes are those at the threshold {self.threshold:g}:\n{table}"]

    def mistake_kinds(self) -> list[MistakeKind]:
        return [
            MistakeKind(f"{kind}-{place}", f"{name}: {kind}", functools.partial(_has, kind, name), (kind, name))
            for place, (name, one) in enumerate(self.weakest())
            for kind in KINDS
            if getattr(one, kind)
        ]


def _has(kind: str, name: str, targets: Array, answers: Array) -> Array:
    return np.array([any((own, box.name) == (kind, name) for own, box in one.mistakes) for one in answers], bool)


class Detection(DetectionHead):
    """The score threshold is fitted on the validation slice, so that held-out metrics stay unbiased."""

    metric, further_metrics, template = "mean_average_precision", ("mean_average_precision_50",), "detection.html"
    needs_validation = True

    def calibrate(self, sample: Sampler) -> Calibration:
        """Sets the threshold that gives the highest F1 at an IoU of 0.5."""
        outputs, targets = sample("validation") or ((), ())
        found = [
            average_precision.match(decoding.detections(one, _SHARES), _objects(own))
            for one, own in zip(outputs, targets, strict=True)
        ]
        _, scores, outcomes, true_classes = map(np.concatenate, zip(*found, strict=True))
        thresholds = np.arange(10, 71) / 100
        hits, false = (
            ((scores >= thresholds[:, None]) & (outcomes[:, 0] == one)).sum(axis=1) for one in (FOUND, FALSE)
        )
        f1 = 2 * hits / np.maximum(hits + false + len(true_classes), 1)
        # The sample is small, so the middle of the good thresholds is safer than the best one.
        good = thresholds[f1 >= f1.max() - 0.01]
        return Calibration(thresholds=[float(good[len(good) // 2])])

    def _statistics(self, outputs: Array, truth: Truth) -> Answer:
        stored, ids = boxes.stored_boxes(truth.features), {name: number for number, name in enumerate(self.names)}
        corners = np.array([box[1:5] for box in stored]).reshape(-1, 4)
        region = truth.geometry.region
        objects = Objects(
            region.to_pixels(corners),
            np.array([ids[box.name] for box in stored], int),
            np.array([box.is_crowd for box in stored], bool),
        )
        found = decoding.detections(outputs, region.inside(truth.region))
        mistakes = self._mistakes(found.chosen(found.scores >= self.calibration.thresholds[0]), objects)

        def in_shares(pixels: Array) -> tuple[float, float, float, float]:
            return tuple((pixels / (region.size * 2) * (region[2:4] * 2) + region[:2] * 2).tolist())

        marks = [(kind, Box(self.names[number], *in_shares(pixels))) for kind, number, pixels in mistakes]
        return Answer(average_precision.match(found, objects), marks)

    def _mistakes(self, found: Detections, objects: Objects) -> Iterator[tuple[str, int, Array]]:
        """Yields the kind, the class and the box of each. A misclassified object is under its true class."""
        taken = average_precision.matched(found, objects, _HALF)[:, 0]
        spare, left = found.chosen(taken < 0), np.setdiff1d(np.flatnonzero(~objects.is_crowd), taken)
        of_any_class = Objects(objects.corners[left], np.zeros(len(left), int), np.zeros(len(left), bool))
        confused = average_precision.matched(spare._replace(classes=spare.classes * 0), of_any_class, _HALF)[:, 0]
        for place, number in enumerate(left):
            yield MISCLASSIFIED if place in confused else MISSED, objects.classes[number], objects.corners[number]
        yield from ((FALSE_ALARM, number, box) for box, number, _ in zip(*spare.chosen(confused < 0), strict=True))

    def _packed(self, answers: list[Answer]) -> tuple[Array, pa.Array]:
        rows = [([array.ravel().tolist() for array in one.matches], one.mistakes) for one in answers]
        return np.fromiter(answers, object, len(answers)), pa.array(map(msgspec.msgpack.encode, rows), pa.binary())

    def stored_answers(self, column: Callable[[str], pa.ChunkedArray]) -> Array:
        def answer(cell: bytes) -> Answer:
            lists, mistakes = msgspec.msgpack.decode(cell, type=tuple[list[list[Any]], list[tuple[str, Box]]])
            classes, scores, outcomes, true = (
                np.array(one, kind) for one, kind in zip(lists, ("i8", "f4", "u1", "i8"), strict=True)
            )
            return Answer(Matches(classes, scores, outcomes.reshape(-1, len(average_precision.IOUS)), true), mistakes)

        return np.fromiter(map(answer, column(STATISTICS).to_pylist()), object)

    def class_values(self, targets: Array, answers: Array) -> dict[int, float]:
        precisions = average_precision.by_class([one.matches for one in answers])
        return {number: float(own.mean()) for number, own in precisions.items()}

    def is_informative(self, targets: Array, answers: Array) -> bool:
        return any(len(one.matches.true_classes) for one in answers)

    def metrics(self, predicted: Predicted) -> BoxMetrics:
        answers, per_class = predicted.answers, {}
        precisions = average_precision.by_class([one.matches for one in answers])
        objects = collections.Counter(number for one in answers for number in one.matches.true_classes.tolist())
        mistakes = collections.Counter((kind, box.name) for one in answers for kind, box in one.mistakes)
        for number, name in enumerate(self.names):
            own = precisions.get(number)
            overall, at_half = (None, None) if own is None else (float(own.mean()), float(own[0]))
            per_class[name] = ClassScore(objects[number], overall, at_half, *(mistakes[kind, name] for kind in KINDS))
        at_half = float(np.mean([own[0] for own in precisions.values()] or [0]))
        return BoxMetrics(at_half, self.calibration.thresholds[0], list(self.names), per_class)

    def failure(self, targets: Array, answers: Array) -> str | None:
        precisions = average_precision.by_class([one.matches for one in answers]).values()
        return (
            "The model finds next to none of the objects."
            if precisions and max(one[0] for one in precisions) < 0.05
            else None
        )

    def errors(self, targets: Array, answers: Array) -> Array:
        return np.array([len(one.mistakes) for one in answers], float)

    def describe(self, answer: Any) -> str:
        counts = collections.Counter(kind for kind, _ in answer.mistakes)
        return ", ".join(f"{counts[kind]} {kind}" for kind in KINDS if counts[kind])

    def marks(self, answer: Any) -> list[tuple[str, Box]]:
        return answer.mistakes

    def dispute(self, target: Array, outputs: Array) -> LabelIssue:
        """Looks for a sure detection where there is no box, and for a box on which another class scores higher."""
        objects, cells = _objects(target), outputs.reshape(-1, outputs.shape[-1])
        found, doubts = decoding.detections(outputs, _SHARES), list[tuple[float, str, Box]]()
        covered = decoding.intersections(found.corners, objects.corners) / decoding.areas(found.corners)[:, None]
        is_near = (decoding.ious(found.corners, objects.corners) >= _ELSEWHERE) | (covered > 0.5) & objects.is_crowd
        is_near |= (covered > 0.8) & (found.classes[:, None] == objects.classes)
        for corners, number, score in zip(*found.chosen(is_near.sum(axis=1) == 0), strict=True):
            doubts.append(
                (
                    float(score),
                    f"a missing box of {self.names[number]}",
                    Box(f"{self.names[number]}?", *corners.tolist()),
                )
            )
        for corners, number, is_crowd in zip(*objects, strict=True):
            scores = cells[decoding.ious(corners[None], cells[:, :4])[0] >= 0.5, 4:].max(axis=0, initial=0)
            if not is_crowd and (best := int(scores.argmax())) != number:
                what = f"a box of {self.names[number]} that looks like {self.names[best]}"
                # The box says that an object is there, so the lead counts as a share of the two classes' odds. The
                # focal loss gives a class a score of about the cube root of its odds.
                other, own = scores[best] ** 3, scores[number] ** 3
                lead = float((other - own) / (other + own + _FAINT**3))
                doubts.append((lead, what, Box(f"{self.names[best]}?", *corners.tolist())))
        doubt, finding, _ = max(doubts, default=(0.0, "", None))
        marks = [box for score, _, box in doubts if score >= max(_DISPUTED, 0.8 * doubt)]
        finding = finding if marks else ""
        return LabelIssue(
            doubt, "", doubt >= _STRONGLY_DISPUTED, {"finding": finding, "doubt": round(doubt, 4)}, "", finding, marks
        )


def _objects(target: Array) -> Objects:
    """Returns the objects in one record's training target."""
    rows = target[target[:, 4] > 0]
    return Objects(rows[:, :4], rows[:, 4].astype(int) - 1, rows[:, 5] > 0)
