"""The part of an objective that training needs: the targets, the last layers and the loss.

Keras is imported only where it is used, as `compare` must not load it.
"""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]
# Given "validation" or "eval", returns the model's outputs and the targets for a sample of that, if there is one.
Sampler = Callable[[str], tuple[Array, Array] | None]


class Calibration(msgspec.Struct):
    """What is fitted after training, and kept in `history.json`."""

    temperature: float | None = None
    thresholds: list[float] = []  # For each tag, or the one for all boxes.
    training_mean: float | None = None  # Of a number.


class Budget(NamedTuple):
    """How many images the work around a model can afford. A grid of outputs costs far more than a vector."""

    sample: int = 1000  # Their outputs fit in memory.
    fewest_for_int8: int = 1000  # From so many, 8-bit features save more time than converting the backbone takes.
    mistakes_on_page: int = 900
    mistakes_of_a_kind: int = 24
    audit_folds: int = 5
    audit_images: int = 1000
    export_check: int = 200
    export_check_batch: int = 20


class Head(abc.ABC):
    """`names` are the classes, each at the position that is its id."""

    names: Sequence[str]

    training_metric: ClassVar[str]  # The one that the loop follows, as `history.json` names it.
    has_softmax: ClassVar[bool] = False  # If so, the saved model has a temperature and masks absent classes.
    output_name: ClassVar[str] = "probabilities"  # In an export.
    output_meaning: ClassVar[str] = "the probability of each of the labels"
    can_mix: ClassVar[bool] = False  # Whether a blend of two images has the blend of their targets.
    needs_validation: ClassVar[bool] = False  # Whether `calibrate` needs images that the model has not learnt from.
    budget: ClassVar[Budget] = Budget()

    @property
    def outputs(self) -> int:
        """The number of values that a model gives for one image, or for one place in it."""
        return len(self.names)

    def problem(self, balance: bool) -> str | None:
        """Returns why these classes cannot be learnt, or not with --balance, in words that follow a dataset's name."""
        return None

    @abc.abstractmethod
    def targets(self, labels: pa.ChunkedArray) -> Array:
        """Turns the index's labels into what scoring takes. For a whole image, the loss takes the same."""

    def fitted_to(self, labels: pa.ChunkedArray, annotation_counts: Sequence[str] = ()) -> Self:
        """Returns the objective with what its layers and its loss need to know about these columns of the index."""
        return self

    @abc.abstractmethod
    def head(self, outputs: int, **dense_settings: Any) -> list[Any]:
        """Returns the Keras layers that end a network, or functions that apply some."""

    def missing_activation(self, outputs: Any) -> str | None:
        """Returns the activation that a user's own model lacks, judging by some of its outputs. Raises ValueError."""
        return None

    def unit_layers(self) -> list[Any]:
        """Returns the layers that bring an untrained network's outputs to the scale of the targets."""
        return []

    def as_outputs(self, targets: Any, count: int) -> Any:
        """Returns a batch of targets as the `count` outputs of a perfect model, in Keras's operations."""
        return targets

    @abc.abstractmethod
    def loss(self, targets: Any, outputs: Any, smoothing: float, class_weights: Array) -> Any:
        """Returns each record's loss, in Keras's operations. `smoothing` is the label smoothing."""

    @abc.abstractmethod
    def training_scores(self, targets: Any, outputs: Any) -> Any:
        """Returns each record's part in the training metric, in Keras's operations."""

    @abc.abstractmethod
    def calibrate(self, sample: Sampler) -> Calibration:
        """Fits what turns a trained network's outputs into answers."""
