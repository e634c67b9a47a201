"""What each kind of objective offers. Keras is imported only where it is used, as `compare` must not load it."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
# Given "train" or "eval", returns the model's outputs and the targets for a sample of that split, if it has records.
Sampler = Callable[[str], tuple[Array, Array] | None]


class Calibration(msgspec.Struct):
    """What is fitted after training, and kept in `history.json`."""

    temperature: float | None = None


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
    calibration: Calibration
    was_calibrated_here: bool  # Whether these are the records that the calibration was fitted on.


class Metrics(msgspec.Struct):
    """The figures that one objective adds to `metrics.json`."""

    def headline(self) -> list[str]:
        """Returns the lines that follow the main score in the summary."""
        return []

    def tables(self) -> list[str]:
        """Returns the summary's tables."""
        return []


@dataclasses.dataclass(frozen=True)
class Objective(abc.ABC):
    """`names` are the classes, each at the position that is its id."""

    names: Sequence[str] = ()

    metric: ClassVar[str]  # The main metric's key in `metrics.json`.
    training_metric: ClassVar[str]  # The one that the loop follows, as `history.json` names it.
    template: ClassVar[str]  # Its part of a run's page.

    @abc.abstractmethod
    def targets(self, labels: pa.ChunkedArray) -> Array:
        """Turns the index's labels into what the loss takes."""

    @abc.abstractmethod
    def head(self, outputs: int, **dense_settings: Any) -> list[Any]:
        """Returns the Keras layers that end a network, starting with a Dense layer."""

    @abc.abstractmethod
    def compile(self, model: Any, optimizer: Any, smoothing: float, jit: bool) -> None:
        """Compiles a model with the loss and the training metric. `smoothing` is the label smoothing."""

    @abc.abstractmethod
    def calibrate(self, sample: Sampler) -> Calibration:
        """Fits what turns a trained network's outputs into the saved model's."""

    @abc.abstractmethod
    def answers(self, outputs: Array) -> Array:
        """Returns what scoring needs of a batch of outputs. A whole split's must fit in memory."""

    @abc.abstractmethod
    def score(self, targets: Array, answers: Array) -> Score:
        """Returns the main metric."""

    @abc.abstractmethod
    def metrics(self, predicted: Predicted) -> Metrics:
        """Returns the other metrics."""

    @abc.abstractmethod
    def prediction_columns(self, outputs: Array) -> dict[str, pa.Array]:
        """Returns the columns of `predictions.parquet` for a batch of outputs. One of them is `predicted`."""

    @abc.abstractmethod
    def errors(self, targets: Array, answers: Array) -> Array:
        """Returns how badly each record was predicted, which is 0 for a right answer."""

    @abc.abstractmethod
    def describe(self, answer: Array) -> str:
        """Returns one record's prediction in words."""

    def format(self, value: float | None) -> str:
        """Formats a value of the main metric."""
        return "-" if value is None else f"{value:.2%}"

    @property
    def title(self) -> str:
        """The main metric's name in a sentence."""
        return self.metric.replace("_", " ")
