"""The result of an evaluation."""

import dataclasses
from typing import Any

import msgspec

from trainer.objectives.base import Objective
from trainer.objectives.scoring import Metrics, Score
from trainer.run.history import Training


@dataclasses.dataclass
class Evaluation:
    """A run on one split. `predictions` and `report` are the paths of the files that were written."""

    objective: Objective
    score: Score  # That of `unseen`, unless the model has seen every record.
    with_seen: Score
    unseen: Score  # On the records that have no copy in the training data.
    metrics: Metrics
    split: str
    data: str
    fingerprint: str
    predictions: str
    report: str
    training: Training
    cross_validation: dict[str, Any] | None = None
    slices: dict[str, dict[str, Score]] = dataclasses.field(default_factory=dict)  # By name and value, weakest first.
    failure: str | None = None  # Says so if the model has learnt nothing. It is then the first of the warnings too.
    warnings: list[str] = dataclasses.field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        """Returns what `metrics.json` holds."""
        names = ("predictions", "report", "split", "data", "fingerprint", "warnings")
        fields = (
            self._named(self.score) | msgspec.to_builtins(self.metrics) | {name: getattr(self, name) for name in names}
        )
        fields |= {"unseen": self._named(self.unseen), "with_seen": self._named(self.with_seen)}
        fields["training"] = msgspec.to_builtins(self.training)
        if self.cross_validation:
            fields["cross_validation"] = self.cross_validation
        if self.slices:
            fields["slices"] = {
                name: [{"value": value} | self._named(score) for value, score in scores.items()]
                for name, scores in self.slices.items()
            }
        return fields

    def _named(self, score: Score) -> dict[str, Any]:
        interval = {"confidence_interval": score.confidence_interval} if score.confidence_interval else {}
        return {self.objective.metric: score.value, "examples": score.examples} | interval
