"""What training reports as it goes and at its end, which a run keeps in its checkpoint and in `history.json`."""

from typing import Any, NamedTuple

from trainer.objectives.head import Calibration


class LogEntry(NamedTuple):
    """The steps since the last report. `metric` is the objective's training metric, such as the accuracy."""

    step: int
    loss: float
    metric: float
    images: int
    seconds: float
    input_seconds: float  # How long the device waited for its batches.
    eval_loss: float | None = None  # On a sample of the eval split, at some of the reports.
    eval_metric: float | None = None
    learning_rate: float | None = None  # At the first of these steps.
    validation_loss: float | None = None  # With --patience.

    def as_json(self, metric: str) -> dict[str, Any]:
        """Returns the fields, with the metric under its own name."""
        return {name.replace("metric", metric): value for name, value in self._asdict().items()}


class Training(Calibration, kw_only=True):
    """A finished training. `history.json` holds these fields and the `reports`."""

    device: str
    seconds: float
    images_per_second: float
    limit: str  # What held it back: input or model.
    best_step: int | None = None  # With --patience, the step whose weights were kept.
    preparing_seconds: float = 0  # Loading the model, and the features of a frozen backbone.

    @property
    def total_seconds(self) -> float:
        return self.seconds + self.preparing_seconds
