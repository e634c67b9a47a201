"""The reports that training gives as it goes, which a run keeps in its checkpoint and in `history.json`."""

from typing import NamedTuple


class Report(NamedTuple):
    """The steps since the last report."""

    step: int
    loss: float
    accuracy: float
    images: int
    seconds: float
    input_seconds: float  # Spent on getting batches. Close to `seconds` if the input is the limit.
