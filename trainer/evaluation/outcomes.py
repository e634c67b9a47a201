"""A run's stored predictions, and pairing them image by image with another run's."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from shardmill.format import index
from trainer.objectives import Objective
from trainer.objectives.head import Array
from trainer.run import runs, upgrade
from trainer.statistics import intervals


class Outcomes(NamedTuple):
    """Each field but the first has a value for each record."""

    objective: Objective
    digests: Array
    labels: Array
    targets: Array
    answers: Array
    seen: Array
    clusters: Array

    def chosen(self, rows: Array) -> "Outcomes":
        """Returns the records that a mask or a list of row numbers chooses."""
        return Outcomes(self.objective, *(array[rows] for array in self[1:]))

    def value(self, classes: Collection[str] | None = None) -> float:
        """Returns the main metric, over all the classes or over those named."""
        if classes is None:
            return self.objective.value(self.targets, self.answers)
        ids = {number for number, name in enumerate(self.objective.names) if name in classes}
        return self.objective.value_of_classes(ids, self.targets, self.answers)

    def class_values(self) -> dict[str, float]:
        """Returns the score of each class that the records have, by its name."""
        values = self.objective.class_values(self.targets, self.answers)
        return {self.objective.names[number]: value for number, value in values.items()}


def read(run: runs.Run, suffix: str) -> Outcomes | None:
    """Returns the predictions that `evaluate` stored under this suffix, if it has."""
    if not run.has(path := f"predictions{suffix}.parquet"):
        return None
    with run.reading(path) as data:
        file = index.open_parquet(data)

        def column(name: str) -> Any:
            return file.read([name])[name]

        labels = column("label")
        objective = run.objective_for(labels)
        has_clusters = "cluster" in file.schema_arrow.names
        clusters = column("cluster") if has_clusters else upgrade.clusters(run.record, column("source"))
        return Outcomes(
            objective,
            column("digest").to_numpy(),
            labels.to_numpy(),
            objective.targets(labels),
            objective.stored_answers(column),
            column("seen").to_numpy(),
            clusters.to_numpy(),
        )


class Pair(NamedTuple):
    """Two sets of outcomes on the same unseen images, in the same order and with the same numbered clusters."""

    first: Outcomes
    second: Outcomes
    left_out_as_seen: int

    @property
    def images(self) -> int:
        return len(self.first.digests)

    def chosen(self, rows: Array) -> "Pair":
        """Returns the images that a mask chooses."""
        return self._replace(first=self.first.chosen(rows), second=self.second.chosen(rows))

    def drop(self, rows: Array) -> float:
        """Returns by how much the second scores worse than the first, on the images that a mask chooses."""
        first, second, _ = self.chosen(rows)
        return (first.value() - second.value()) * second.objective.direction


def paired(first: Outcomes, second: Outcomes, labels_may_differ: bool = False) -> Pair:
    """Pairs the images that both runs evaluated. Unless `labels_may_differ`, the labels must match too."""
    own, other = (
        {key: row for row, key in enumerate(zip(one.digests, one.labels, strict=True))} for one in (first, second)
    )
    by_digest = {digest: row for (digest, _), row in other.items() if labels_may_differ}
    both = np.array([(row, other.get(key, by_digest.get(key[0], -1))) for key, row in own.items()], int).reshape(-1, 2)
    ours, theirs = both[both[:, 1] >= 0].T
    is_fair = ~first.seen[ours] & ~second.seen[theirs]
    first, second = first.chosen(ours[is_fair]), second.chosen(theirs[is_fair])
    clusters = min((intervals.numbered(one.clusters) for one in (first, second)), key=lambda one: one.max(initial=0))
    return Pair(first._replace(clusters=clusters), second._replace(clusters=clusters), int(np.sum(~is_fair)))
