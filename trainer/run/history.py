"""The reports that training gives as it goes, which a run keeps in its checkpoint and in `history.json`."""

from typing import NamedTuple


class Report(NamedTuple):
    """The steps since the last report."""

    step: int
    loss: float
    accuracy: float
    images: int
    seconds: float
    input_seconds: float  # How long the device waited for its batches.
    eval_loss: float | None = None  # On a sample of the eval split, at some of the reports.
    eval_accuracy: float | None = None
