"""An objective is a Head and a Scoring. Its third part, decoding outputs, is the `prediction` of its Target."""

import abc
import dataclasses
import operator
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from trainer.objectives.head import Array, Calibration, Head
from trainer.objectives.scoring import LabelIssue, Scoring, Truth


@dataclasses.dataclass(frozen=True)
class Objective(Head, Scoring):
    """How a model learns a target and is judged on it."""

    names: Sequence[str] = ()
    calibration: Calibration = dataclasses.field(default_factory=Calibration)


class WholeImage(Objective):
    """The model gives one vector for each image, and the index has the target."""

    def judge(self, outputs: Array, truths: Iterator[Truth]) -> tuple[Array, dict[str, pa.Array]]:
        return self.answers(outputs), self.prediction_columns(outputs)

    def agreement(self, outputs: Array, others: Array) -> float | None:
        first, second = (self.prediction_columns(one)["predicted"].to_pylist() for one in (outputs, others))
        return float(np.mean(list(map(operator.eq, first, second)))) if self.names else None

    @abc.abstractmethod
    def answers(self, outputs: Array) -> Array:
        """Returns what scoring needs of a batch of outputs. A whole split's must fit in memory."""

    @abc.abstractmethod
    def prediction_columns(self, outputs: Array) -> dict[str, pa.Array]:
        """Returns the columns of `predictions.parquet` for a batch of outputs. One of them is `predicted`."""


def list_column(rows: Array) -> pa.Array:
    """Returns a matrix as a column with a list for each of its rows."""
    return pa.ListArray.from_arrays(np.arange(len(rows) + 1) * rows.shape[1], rows.ravel())


def probability_dispute(own: float, new_label: str, suggested: float) -> LabelIssue:
    """Returns a LabelIssue from the probability of the given label, and that of the model's own answer."""
    figures = {"label_probability": round(own, 4), "new_label_probability": round(suggested, 4) if new_label else ""}
    return LabelIssue(-own, new_label, bool(new_label) and suggested >= 0.5, figures, f"at {suggested:.0%}")
