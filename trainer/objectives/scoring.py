"""The part of an objective that judges a model. It needs only NumPy.

An answer is what is kept of one record's outputs. The answers of any records give their score, so that clusters of
records can be resampled.
"""

import abc
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from shardmill.images.geometry import Geometry, Region
from shardmill.targets.base import Features
from shardmill.targets.boxes import Box
from trainer.objectives.head import Array
from trainer.statistics import intervals

ONE_ANSWER = "The model gives the same answer for every image."
FEWEST_TO_JUDGE = 10  # Records. On fewer, a good model may give one answer throughout, and a useless one do well.


class Truth(NamedTuple):
    """A stored record, for an objective whose targets are not in the index."""

    features: Features
    class_names: list[str]  # Those of its dataset.
    geometry: Geometry  # From the original to the stored image.
    region: Region  # Where the stored image lies in the model's input.

    @property
    def original_region(self) -> Region:
        """Where the original image lies in the model's input."""
        return self.geometry.region.inside(self.region)


class Score(NamedTuple):
    """The objective's main metric on some records, with its 95% interval."""

    value: float | None
    examples: int
    confidence_interval: list[float] | None = None


class Predicted(NamedTuple):
    """What a model made of a split."""

    targets: Array
    answers: Array  # What `Scoring.judge` keeps of each record's outputs.
    first_outputs: Array  # The whole outputs, of as many records as fit in a few megabytes.
    was_calibrated_here: bool  # Whether these are the records that the calibration was fitted on.


class LabelIssue(NamedTuple):
    """What a model that has not learnt from an image makes of its label."""

    doubt: float  # The audit lists the highest first.
    new_label: str  # Empty where the model agrees.
    is_strong: bool
    figures: dict[str, float | str]  # Its columns in the audit's file.
    note: str  # For the page, after the suggestion.
    finding: str = ""  # What seems wrong with boxes or a mask, for which there is no new label.
    marks: Sequence[Box] = ()  # Where, in shares of the model's input.


class MistakeKind(NamedTuple):
    """Mistakes that the page shows together, such as those of one cell of a confusion matrix."""

    anchor: str
    heading: str
    matches: Callable[[Array, Array], Array]  # From targets and answers to a mask.
    of_object: tuple[str, str] | None = None  # The kind of mistake and the class, if it is about single objects.


class Metrics(msgspec.Struct):
    """The figures that one objective adds to `metrics.json`."""

    def headline(self) -> list[str]:
        """Returns the lines that follow the main score in the summary."""
        return []

    def first_answers(self) -> list[str]:
        """Returns lines with the first few labels, above what the model made of them."""
        return []

    def tables(self) -> list[str]:
        """Returns the summary's tables."""
        return []

    def mistake_kinds(self) -> list[MistakeKind]:
        """Returns the kinds that the objective's part of the page links to, the commonest first."""
        return []


class Scoring(abc.ABC):
    """The metrics of one kind of target."""

    metric: ClassVar[str]  # The main metric's key in `metrics.json`.
    direction: ClassVar[int] = 1  # -1 if a lower value of it is better.
    further_metrics: ClassVar[tuple[str, ...]] = ()  # Those that `compare` shows too.
    template: ClassVar[str]  # Its part of a run's page.

    @abc.abstractmethod
    def judge(self, outputs: Array, truths: Iterator[Truth]) -> tuple[Array, dict[str, pa.Array]]:
        """Returns the answers for a batch of outputs, and their columns in `predictions.parquet`.

        It takes the next of the `truths` for each output, if it needs them.
        """

    @abc.abstractmethod
    def class_values(self, targets: Array, answers: Array) -> dict[int, float]:
        """Returns a score from 0 to 1 for the id of each class that these records have."""

    def value(self, targets: Array, answers: Array) -> float:
        """Returns the main metric of one or more records. By default it is the mean over their classes."""
        return float(np.mean([*self.class_values(targets, answers).values()] or [0]))

    def value_of_classes(self, ids: Collection[int], targets: Array, answers: Array) -> float:
        """Returns the main metric as if there were only these classes."""
        values = self.class_values(targets, answers)
        return float(np.mean([value for number, value in values.items() if number in ids] or [0]))

    def interval(self, targets: Array, answers: Array, clusters: Array) -> list[float] | None:
        """Returns the 95% interval of the main metric, which by default is a share. None for a single cluster."""
        estimate = intervals.jackknife(lambda chosen: self.value(targets[chosen], answers[chosen]), clusters)
        if estimate and estimate.error < 1e-9:  # The jackknife sees no doubt in a perfect score, on however few images.
            count = int(clusters.max()) + 1
            return intervals.wilson_interval(estimate.value * count, count)
        return estimate.interval(most=1) if estimate else None

    def record_scores(self, targets: Array, answers: Array) -> Array | None:
        """Returns the values whose mean is the main metric, if it is a mean."""
        return None

    def score(self, targets: Array, answers: Array, clusters: Array) -> Score:
        """Returns the main metric with its interval. `clusters` names the cluster of each record."""
        if not len(targets):
            return Score(None, 0)
        interval = self.interval(targets, answers, intervals.numbered(clusters))
        return Score(self.value(targets, answers), len(targets), interval)

    @abc.abstractmethod
    def metrics(self, predicted: Predicted) -> Metrics:
        """Returns the other metrics."""

    @abc.abstractmethod
    def is_informative(self, targets: Array, answers: Array) -> bool:
        """Whether a useless model would score worse on these records than a good one."""

    @abc.abstractmethod
    def failure(self, targets: Array, answers: Array) -> str | None:
        """Returns a sentence if the model has learnt nothing of use."""

    @abc.abstractmethod
    def stored_answers(self, column: Callable[[str], pa.ChunkedArray]) -> Array:
        """Returns the answers again, from a function that reads a column of `predictions.parquet`."""

    @abc.abstractmethod
    def errors(self, targets: Array, answers: Array) -> Array:
        """Returns how badly each record was predicted, which is 0 for a right answer."""

    @abc.abstractmethod
    def describe(self, answer: Array) -> str:
        """Returns one record's prediction in words."""

    @abc.abstractmethod
    def dispute(self, target: Array, outputs: Array) -> LabelIssue:
        """Judges one record's label by a model's outputs."""

    def agreement(self, outputs: Array, others: Array) -> float | None:
        """Returns the share of the images to which two models give the same labels, if that is all that they give."""
        return None

    def scale(self, outputs: Array) -> float:
        """Returns how large a difference between two models' outputs is as bad as one between yes and no."""
        return 1.0

    def format(self, value: float | None) -> str:
        """Formats a value of the main metric."""
        return "-" if value is None else f"{value:.2%}"

    @property
    def title(self) -> str:
        """The main metric's name in a sentence."""
        return self.metric.replace("_", " ")

    @property
    def heading(self) -> str:
        """The same at the start of a line."""
        return self.title[0].upper() + self.title[1:]
