"""What each kind of objective offers. Keras is imported only where it is used, as `compare` must not load it."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trainer.statistics import intervals

Array = NDArray[Any]
# Given "train" or "eval", returns the model's outputs and the targets for a sample of that split, if it has records.
Sampler = Callable[[str], tuple[Array, Array] | None]


class Calibration(msgspec.Struct):
    """What is fitted after training, and kept in `history.json`."""

    temperature: float | None = None
    thresholds: list[float] = []  # For each tag.
    training_mean: float | None = None  # Of a number.


class Score(NamedTuple):
    """The objective's main metric on some records, with its 95% interval."""

    value: float | None
    examples: int
    confidence_interval: list[float] | None = None


class Predicted(NamedTuple):
    """What a model made of a split."""

    targets: Array
    answers: Array  # What `Objective.answers` keeps of each record's outputs.
    first_outputs: Array  # The whole outputs, of as many records as fit in a few megabytes.
    was_calibrated_here: bool  # Whether these are the records that the calibration was fitted on.


class Dispute(NamedTuple):
    """What a model that has not learnt from an image makes of its label."""

    doubt: float  # The audit lists the highest first.
    new_label: str  # Empty where the model agrees.
    is_strong: bool
    figures: dict[str, float | str]  # Its columns in the audit's file.
    note: str  # For the page, after the suggestion.


class MistakeKind(NamedTuple):
    """Mistakes that the page shows together, such as those of one cell of a confusion matrix."""

    anchor: str
    heading: str
    matches: Callable[[Array, Array], Array]  # From targets and answers to a mask.


class Metrics(msgspec.Struct):
    """The figures that one objective adds to `metrics.json`."""

    def headline(self) -> list[str]:
        """Returns the lines that follow the main score in the summary."""
        return []

    def tables(self) -> list[str]:
        """Returns the summary's tables."""
        return []

    def mistake_kinds(self) -> list[MistakeKind]:
        """Returns the kinds that the objective's part of the page links to, the commonest first."""
        return []


@dataclasses.dataclass(frozen=True)
class Objective(abc.ABC):
    """`names` are the classes, each at the position that is its id."""

    names: Sequence[str] = ()
    calibration: Calibration = dataclasses.field(default_factory=Calibration)

    metric: ClassVar[str]  # The main metric's key in `metrics.json`.
    direction: ClassVar[int] = 1  # -1 if a lower value of it is better.
    further_metrics: ClassVar[tuple[str, ...]] = ()  # Those that `compare` shows too.
    training_metric: ClassVar[str]  # The one that the loop follows, as `history.json` names it.
    template: ClassVar[str]  # Its part of a run's page.
    has_softmax: ClassVar[bool] = False  # If so, the saved model has a temperature and masks absent classes.
    output_name: ClassVar[str] = "probabilities"  # In an export.

    # Training

    @property
    def outputs(self) -> int:
        """The number of values that a model gives for one image."""
        return len(self.names)

    def problem(self, balance: bool) -> str | None:
        """Returns why these classes cannot be learnt, or not with --balance, in words that follow a dataset's name."""
        return None

    @abc.abstractmethod
    def targets(self, labels: pa.ChunkedArray) -> Array:
        """Turns the index's labels into what the loss takes."""

    def fitted_to(self, labels: pa.ChunkedArray) -> Self:
        """Returns the objective with what its head and its loss need to know about the training labels."""
        return self

    @abc.abstractmethod
    def head(self, outputs: int, **dense_settings: Any) -> list[Any]:
        """Returns the Keras layers that end a network, starting with a Dense layer."""

    @abc.abstractmethod
    def missing_layers(self, outputs: Any) -> list[Any]:
        """Returns the layers that a user's own model lacks, judging by a batch of its outputs. Raises ValueError."""

    @abc.abstractmethod
    def loss(self, targets: Any, outputs: Any, smoothing: float, class_weights: Array) -> Any:
        """Returns each record's loss, in Keras's operations. `smoothing` is the label smoothing."""

    @abc.abstractmethod
    def training_scores(self, targets: Any, outputs: Any) -> Any:
        """Returns each record's part in the training metric, in Keras's operations."""

    @abc.abstractmethod
    def calibrate(self, sample: Sampler) -> Calibration:
        """Fits what turns a trained network's outputs into answers."""

    # Scoring

    def answers(self, outputs: Array) -> Array:
        """Returns what scoring needs of a batch of outputs. A whole split's must fit in memory."""
        return outputs

    @abc.abstractmethod
    def value(self, targets: Array, answers: Array) -> float:
        """Returns the main metric of one or more records."""

    @abc.abstractmethod
    def interval(self, targets: Array, answers: Array, clusters: Array) -> list[float] | None:
        """Returns the 95% interval of the main metric, if there are enough clusters for one."""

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
    def prediction_columns(self, outputs: Array) -> dict[str, pa.Array]:
        """Returns the columns of `predictions.parquet` for a batch of outputs. One of them is `predicted`."""

    @abc.abstractmethod
    def stored_answers(self, column: Callable[[str], pa.ChunkedArray]) -> Array:
        """Returns the answers again, from a function that reads one of those columns."""

    @abc.abstractmethod
    def errors(self, targets: Array, answers: Array) -> Array:
        """Returns how badly each record was predicted, which is 0 for a right answer."""

    @abc.abstractmethod
    def describe(self, answer: Array) -> str:
        """Returns one record's prediction in words."""

    @abc.abstractmethod
    def dispute(self, target: Array, outputs: Array) -> Dispute:
        """Judges one record's label by a model's outputs."""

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


def list_column(rows: Array) -> pa.Array:
    """Returns a matrix as a column with a list for each of its rows."""
    return pa.ListArray.from_arrays(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel())


def probability_dispute(own: float, new_label: str, suggested: float) -> Dispute:
    """Returns a Dispute from the probability of the given label, and that of the model's own answer."""
    figures = {"label_probability": round(own, 4), "new_label_probability": round(suggested, 4) if new_label else ""}
    return Dispute(-own, new_label, bool(new_label) and suggested >= 0.5, figures, f"at {suggested:.0%}")
